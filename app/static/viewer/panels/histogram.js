import { statistics } from "../data/questions.js";
import { $, element, fill } from "../dom.js";
import { change, state } from "../state.js";
import { marks, plural } from "../values.js";
import { showStatus } from "./card.js";

const card = $("#histogram");

export function drawHistogram(scene) {
  const result = statistics(scene);
  const histogram = result.answer?.min === null ? undefined : result.answer?.histogram;
  if (!showStatus(card, scene, result)) return;
  $("#logarithmic").checked = !state.linear;
  fill($(".bars", card), [histogram, state.linear], () => (histogram ? bars(histogram) : []));
  fill($("footer", card), [result.answer], () => {
    if (!histogram) return [result.answer && "No value is finite."];
    const quarters = histogram.edges.filter(
      (_, edge) => edge % (histogram.counts.length / 4) === 0,
    );
    return marks(quarters, 3).map((text) => element("span", {}, text));
  });
}

function bars({ edges, counts }) {
  const height = state.linear ? Number : Math.log1p;
  const tallest = height(Math.max(...counts));
  const texts = marks(edges, 4);
  return counts.map((count, bin) => {
    const bar = element("div", {
      title: `${plural(count, "value")} from ${texts[bin]} to ${texts[bin + 1]}`,
    });
    bar.style.setProperty(
      "--height",
      count ? `max(2px, ${(100 * height(count)) / tallest}%)` : "0px",
    );
    return bar;
  });
}

$("#logarithmic").onchange = ({ target }) => change({ linear: target.checked ? "" : "1" });

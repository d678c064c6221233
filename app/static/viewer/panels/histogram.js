import { statistics } from "../data/questions.js";
import { $, element, fill } from "../dom.js";
import { change, state } from "../state.js";
import { plural, rounded } from "../values.js";
import { showStatus } from "./card.js";

const card = $("#histogram");

export function drawHistogram(scene) {
  const result = statistics(scene);
  const histogram = result.answer?.min === null ? undefined : result.answer?.histogram;
  showStatus(card, scene, result);
  $("#logarithmic").checked = !state.linear;
  fill($(".bars", card), [histogram, state.linear], () => (histogram ? bars(histogram) : []));
  fill($("footer", card), [result.answer], () => {
    if (!histogram) return [result.answer && "No value is finite."];
    return [0, 1, 2, 3, 4].map((quarter) => element("span", {}, rounded(histogram.edges[(quarter * histogram.counts.length) / 4], 3)));
  });
}

function bars({ edges, counts }) {
  const height = state.linear ? Number : Math.log1p;
  const tallest = height(Math.max(...counts));
  return counts.map((count, bin) => {
    const title = `${plural(count, "value")} from ${rounded(edges[bin])} to ${rounded(edges[bin + 1])}`;
    const bar = element("div", { title });
    bar.style.setProperty("--height", count ? `max(2px, ${(100 * height(count)) / tallest}%)` : "0px");
    return bar;
  });
}

$("#logarithmic").onchange = ({ target }) => change({ linear: target.checked ? "" : "1" });

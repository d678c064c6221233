// A vector's largest values, in the place of the sheet of channels.
import { topValues } from "../data/questions.js";
import { $, element, fill } from "../dom.js";
import { exact, toValue } from "../values.js";
import { showStatus } from "./card.js";
import { jumpTo } from "./heat-map.js";

const card = $("#top-values");

/** Gives the answer, if there is one. */
export function drawTopValues(scene) {
  const { plane } = scene;
  card.hidden = !plane.isVector;
  if (card.hidden) return undefined;
  const result = scene.undecided ? {} : topValues(scene);
  if (!showStatus(card, scene, result)) return undefined;
  const entry = ({ index, value }) =>
    element(
      "button",
      { onclick: () => jumpTo(index) },
      element("span", {}, plane.spell(index)),
      element("strong", {}, exact(toValue(value))),
    );
  fill($(".entries", card), [result.answer], () => result.answer?.top.map(entry) ?? []);
  return result.answer;
}

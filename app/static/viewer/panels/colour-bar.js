// The scale under the heat map, and the choice of its ends and colours.
import { colours } from "../data/colours.js";
import { statistics } from "../data/questions.js";
import { $, element, fill, setField } from "../dom.js";
import { change, finite, state } from "../state.js";
import { marks } from "../values.js";

const PERCENTILE = 99;

const ends = [$("#low"), $("#high")];

export function drawColourBar(scene, picture) {
  const scale = colours.scales[scene.colormap];
  const stops = scale.filter((_, level) => level % 10 === 0 || level === scale.length - 1);
  $("#gradient").style.background = `linear-gradient(to right, ${stops})`;
  fill($("#colormap"), [], () =>
    Object.keys(colours.scales).map((name) => element("option", {}, name)),
  );
  $("#colormap").value = scene.colormap;
  fill($("#legend"), [], () => [
    swatch("NaN", colours.nan),
    swatch("+∞", colours.posinf),
    swatch("−∞", colours.neginf),
  ]);

  const [low, high] = picture?.range ?? [];
  const texts = marks(picture?.range ?? [], 4);
  ends.forEach((field, end) => {
    setField(field, texts[end] ?? state[field.id]);
    field.style.width = `${Math.max(field.value.length, 7) + 2}ch`;
  });
  $("#range-auto").ariaPressed = String(!state.low && !state.high && !scene.percentile);
  $("#range-percentile").ariaPressed = String(Boolean(scene.percentile));
  $("#colour-bar").classList.toggle("of-line", scene.plane.isVector);
  offerRange($("#range-whole"), wholeRange(scene));
  const reach = Math.max(-low, high);
  offerRange($("#range-symmetric"), scene.showsError ? [] : [-reach, reach]);
}

function wholeRange(scene) {
  if (scene.showsError) return [0, Number(scene.verdict.answer.max_abs_error)];
  const { min, max } = statistics(scene).answer ?? {};
  return [Number(min ?? NaN), Number(max ?? NaN)];
}

function offerRange(button, [low, high]) {
  button.disabled = !(Number.isFinite(low) && Number.isFinite(high));
  button.onclick = () => change({ low, high, percentile: "" });
}

function swatch(label, colour) {
  const patch = element("i");
  patch.style.background = colour;
  return element("span", {}, patch, label);
}

for (const field of ends) field.onchange = () => change({ [field.id]: finite(field.value) ?? "" });
$("#range-auto").onclick = () => change({ low: "", high: "", percentile: "" });
$("#range-percentile").onclick = () => change({ low: "", high: "", percentile: PERCENTILE });
$("#colormap").onchange = ({ target }) => change({ colormap: target.value });

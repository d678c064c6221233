// The colours that the service draws with, for the colour bar and the numbers.
import { clamp } from "../plane.js";
import { requestJson } from "./api.js";
import { outcome, Repeat } from "./repeat.js";

const RETRY_MS = 1000;

/** Empty until they have been read. */
export const colours = { scales: {} };

const read = new AbortController();
new Repeat(async (options) => {
  // A failure needs no words of its own: `status` meets the same one, and the page shows that.
  const [found] = await outcome(requestJson("v1/colormaps", {}, options()));
  Object.assign(colours, found);
  if (found) read.abort();
  return RETRY_MS;
}, read.signal);

export function colourOf(number, [low, high], colormap) {
  if (Number.isNaN(number)) return colours.nan;
  if (!Number.isFinite(number)) return number > 0 ? colours.posinf : colours.neginf;
  const scale = colours.scales[colormap];
  // Halved, since high - low may overflow.
  const share =
    high > low ? (number / 2 - low / 2) / (high / 2 - low / 2) : 0.5 + Math.sign(number - low);
  return scale[Math.round(clamp(share || 0, 0, 1) * (scale.length - 1))];
}

export function inkOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#000" : "#fff";
}

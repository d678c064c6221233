// Names the channels that people come to look for. Each is a button, which opens it.
import { element } from "../dom.js";
import { counted } from "../values.js";
import { pick } from "./pickers.js";

const KINDS = {
  "NaN or ∞ in": (each) => each.first_nonfinite,
  "All zeros:": (each) => each.zeros === each.count,
};

/** `byChannel` starts at the channel `first`. After `most` of a kind comes a button for the rest. */
export function suspects(plane, byChannel, first, { most = Infinity, onMore } = {}) {
  const link = (text, onclick) => element("button", { className: "link", onclick }, text);
  const parts = Object.entries(KINDS).flatMap(([words, holds]) => {
    const found = byChannel.flatMap((each, tile) => (holds(each) ? [first + tile] : []));
    if (!found.length) return [];
    const named = found
      .slice(0, most)
      .flatMap((channel) => [", ", link(String(channel), () => pick(plane.channelAxis, channel))]);
    const rest = found.length - most;
    const more = rest > 0 ? [" ", link(`and ${counted(rest)} more`, onMore)] : [];
    return [" · ", `${words} `, ...named.slice(1), ...more];
  });
  // The figures are of the sheet, which shows one position on each other axis.
  const fixed = plane.pickers.filter((axis) => axis !== plane.channelAxis);
  const scope = fixed.map((axis) => `${plane.labels[axis]}=${plane.index[axis]}`).join(" ");
  return parts.length && scope ? [`At ${scope}`, ...parts] : parts.slice(1);
}

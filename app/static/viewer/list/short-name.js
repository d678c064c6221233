// A name that gives way where it must, but keeps what tells layers apart: its numbers and its end.
import { element } from "../dom.js";

const NUMBER = /(?<!\d)(\d{1,6})(?!\d)/;
const MOST_PIECES = 11;
const KEPT_WHOLE = /^(\d{1,6}|.{1,4})$/;

export function shortName(name) {
  const split = name.split(NUMBER).filter(Boolean);
  const pieces = split.length > MOST_PIECES ? [name] : split;
  const piece = (text, at) => {
    const made = element("span", {}, element("bdi", {}, text));
    // The first piece gives way before the second, and so on.
    if (!KEPT_WHOLE.test(text)) made.style.flexShrink = 30 ** (pieces.length - 1 - at);
    return made;
  };
  return element("span", { className: "name" }, ...pieces.map(piece));
}

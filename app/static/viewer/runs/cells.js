// Cells that both tables of layers have.
import { element } from "../dom.js";
import { shortName } from "../list/short-name.js";
import { linkTo } from "../state.js";
import { exact, rounded, toValue } from "../values.js";

export const ROW_PIXELS = 30;

export const row = (className, ...cells) =>
  element("div", { className: `row ${className}`, role: "row" }, ...cells);

export const cell = (className, content, title = "") =>
  element("span", { className, title, role: "cell" }, content);

/** Shown without its prefix. */
export function layerLink(name, prefix, target) {
  const link = element("a", linkTo(target), shortName(name.slice(prefix.length) || name));
  return cell("layer", link, name);
}

export function number(className, spelled, digits = 4) {
  if (spelled === null) return cell(`number calm ${className}`, "none");
  const value = toValue(spelled);
  return cell(`number ${className}`, rounded(value, digits), exact(value));
}

export function shapeCell({ dtype, shape }) {
  const text = `${dtype} · ${shape.join("×") || "scalar"}`;
  return cell("note wide", text, text);
}

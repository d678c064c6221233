// A figure is a label over a value. One that leads somewhere is a button.
import { element } from "../dom.js";
import { shortName } from "../list/short-name.js";
import { exact, rounded, toValue } from "../values.js";

export function measure(label, spelled, { digits = 5, ...options } = {}) {
  if (spelled === null) return figure(label, "none", { tone: "calm" });
  const value = toValue(spelled);
  return figure(label, rounded(value, digits), { ...options, whole: exact(value) });
}

export function layerFigure(label, name, prefix, options) {
  return figure(label, shortName(name.slice(prefix.length) || name), { ...options, whole: name });
}

export function figure(label, text, { whole = text, onclick, action, tone = "" } = {}) {
  const parts = [
    element("span", { className: "note" }, label),
    element("strong", { className: tone }, text),
  ];
  if (!onclick) return element("div", { title: whole }, ...parts);
  return element("button", { title: `${action}: ${whole}`, onclick }, ...parts);
}

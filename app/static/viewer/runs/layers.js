// The page of one run: a row for each layer.
import { worded } from "../data/wording.js";
import { $, element, fill, svgElement } from "../dom.js";
import { LongList } from "../long-list.js";
import { showRunStatus } from "../panels/card.js";
import { figure, layerFigure, measure } from "../panels/figures.js";
import { linkTo, open, state } from "../state.js";
import { counted, plural } from "../values.js";
import { cell, layerLink, number, row, ROW_PIXELS, shapeCell } from "./cells.js";

const page = $("#layers");
const table = new LongList($(".table", page), ROW_PIXELS);
let largest = {};

export function drawLayers(run) {
  const result = run.statistics();
  const { answer } = result;
  const none = answer?.tensors.length === 0 && { message: `No name starts with ${run.prefix}` };
  showRunStatus($(".strip", page), { ...result, problem: result.problem ?? none });
  fill($(".figures", page), [answer], () => {
    largest = largestOf(answer?.tensors ?? []);
    return answer ? figures(answer) : [];
  });
  table.draw(answer?.tensors ?? [], layerRow);
}

const elementOf = (name, index) => ({ name, prefix: state.prefix, at: index?.join() ?? "" });

/** The finite value that lies furthest from zero, which sets the scale of the ranges. */
function largestOf(tensors) {
  let found = { size: 0 };
  for (const { name, min, max, argmin, argmax } of tensors) {
    for (const [value, index] of [
      [min, argmin],
      [max, argmax],
    ]) {
      if (Math.abs(value) > found.size) found = { size: Math.abs(value), value, name, index };
    }
  }
  return found;
}

function figures({ tensors, first_nonfinite }) {
  const count = (label, test) => {
    const { length } = tensors.filter(test);
    return figure(label, counted(length), { tone: length ? "bad" : "calm" });
  };
  const goTo = (name, index) => ({ action: "Open", onclick: () => open(elementOf(name, index)) });
  const first = tensors.find(({ name }) => name === first_nonfinite);
  const short = (name) => name.slice(state.prefix.length);
  return [
    figure("layers", counted(tensors.length)),
    count("not finite", (tensor) => tensor.first_nonfinite),
    count("unreadable", (tensor) => tensor.error),
    first
      ? layerFigure("first not finite", first.name, state.prefix, {
          ...goTo(first.name, first.first_nonfinite),
          tone: "bad",
        })
      : figure("first not finite", "none", { tone: "calm" }),
    largest.name &&
      measure(
        `largest, in ${short(largest.name)}`,
        largest.value,
        goTo(largest.name, largest.index),
      ),
  ];
}

function layerRow(tensor) {
  const { name, error, first_nonfinite, nan, posinf, neginf } = tensor;
  const start = [layerLink(name, state.prefix, elementOf(name)), shapeCell(tensor)];
  if (error) return row("", ...start, cell("remark warning", worded(error), worded(error)));
  const count = (found) => cell(`number ${found ? "bad" : "calm"}`, counted(found));
  const toFirst = { ...linkTo(elementOf(name, first_nonfinite)), title: "The first NaN or ∞" };
  return row(
    first_nonfinite ? "failing" : "",
    ...start,
    number("", tensor.min),
    cell("range wide", rangeBar(tensor)),
    number("", tensor.max),
    number("wide", tensor.std),
    cell("histogram", tensor.min !== null && histogram(tensor.histogram)),
    count(nan),
    count(posinf + neginf),
    cell("", first_nonfinite && element("a", toFirst, "first ↗")),
  );
}

/** All layers share one scale, which is logarithmic away from zero so that an outlier leaves room. */
function rangeBar({ min, max }) {
  if (min === null) return null;
  const unit = Math.min(1, largest.size / 100) || 1;
  const stretch = (value) => Math.sign(value) * (Math.log(Math.abs(value) + unit) - Math.log(unit));
  const percent = (value) => 50 + (50 * stretch(Number(value))) / (stretch(largest.size) || 1);
  const bar = element("i");
  Object.assign(bar.style, { left: `${percent(min)}%`, right: `${100 - percent(max)}%` });
  return bar;
}

function histogram({ counts }) {
  const tallest = Math.log1p(Math.max(...counts));
  const bar = (count, bin) => `M${bin} 1v${-(Math.log1p(count) / tallest).toFixed(3)}h.85V1z`;
  return svgElement(
    "svg",
    { viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", role: "img" },
    svgElement("title", {}, `${plural(counts.length, "bin")} from min to max, in log counts`),
    svgElement("path", { d: counts.map(bar).join("") }),
  );
}

// The page of two runs: the verdict, the plot, and a row for each pair of layers.
import { worded } from "../data/wording.js";
import { $, fill } from "../dom.js";
import { LongList } from "../long-list.js";
import { runComparison, runsInState } from "../pairing.js";
import { showRunStatus } from "../panels/card.js";
import { figure, layerFigure } from "../panels/figures.js";
import { drawTolerances } from "../panels/tolerances.js";
import { change, open, state } from "../state.js";
import { counted, percent } from "../values.js";
import { cell, layerLink, number, row, ROW_PIXELS, shapeCell } from "./cells.js";
import { drawPlot } from "./snr-plot.js";

const page = $("#pairs");
const table = new LongList($(".table", page), ROW_PIXELS);
let items = [];

export function drawPairs(run) {
  const result = runComparison(run);
  const { answer } = result;
  showRunStatus($(".strip", page), result);
  $("#match").value = state.match === "values" ? "values" : "names";
  $("#common").checked = Boolean(state.common);
  $("#common").parentElement.hidden = state.match === "values";
  $("#no-pairs").hidden = answer?.pairs.length !== 0 || state.match === "values";
  drawTolerances();
  fill($(".figures", page), [answer], () => {
    items = answer ? [...answer.pairs, ...unpaired(answer)] : [];
    return answer ? figures(answer) : [];
  });
  drawPlot(answer, (pair) => open(errorMapOf(pair)));
  table.draw(items, (item) => (item.with ? pairRow(item, answer) : unpairedRow(item)));
}

/** The cursor starts on the largest error. */
function errorMapOf(pair) {
  const at = pair.worst?.index.join() ?? "";
  return { ...runsInState(), name: pair.name, with: pair.with, at, show: "" };
}

/** Those that make the runs differ come first. */
function unpaired({ only, only_with, suspects }) {
  const reasons = new Map(suspects.map(({ name, reason }) => [name, reason]));
  const side = (names, ours) => names.map((name) => ({ name, ours, reason: reasons.get(name) }));
  const all = [...side(only, true), ...side(only_with, false)];
  return all.sort((a, b) => Boolean(b.reason) - Boolean(a.reason));
}

function figures({ close, pairs, first, largest_drop, only, only_with, suspects }) {
  const layer = (label, name, tone) => {
    const pair = pairs.find((each) => each.name === name);
    if (!pair) return figure(label, "none", { tone: "calm" });
    const onclick = () => open(errorMapOf(pair));
    return layerFigure(label, name, state.prefix, { onclick, action: "Open", tone });
  };
  const failing = pairs.filter((pair) => !pair.close).length;
  const alone = only.length + only_with.length;
  const faulty = state.match === "values" ? suspects.length : alone && !state.common;
  return [
    figure("the runs", close ? "are close" : "differ", { tone: close ? "good" : "bad" }),
    figure("pairs failing", `${counted(failing)} of ${counted(pairs.length)}`),
    layer("first failure", first, "bad"),
    layer("largest drop", largest_drop, "warning"),
    figure("with no twin", counted(alone), { tone: faulty ? "bad" : "calm" }),
    suspects.length &&
      layerFigure(`has no twin, and ${suspects[0].reason}`, suspects[0].name, "", { tone: "bad" }),
  ];
}

function pairRow(pair, { first, largest_drop }) {
  const { name, error, close } = pair;
  const target = errorMapOf(pair);
  const start = [
    layerLink(name, state.prefix, target),
    layerLink(pair.with, state.against, target),
  ];
  if (error) return row("failing", ...start, cell("remark bad", worded(error), worded(error)));
  const remarks = [name === first && "first failure", name === largest_drop && "largest drop"];
  const share = pair.mismatches ? ` in ${percent(pair.mismatches, pair.count)}` : "";
  const verdict = close ? "close" : `differs${share}`;
  const remark = remarks.filter(Boolean).join(", ");
  return row(
    close ? "" : "failing",
    ...start,
    shapeCell(pair),
    number(close ? "" : "bad", pair.snr_db),
    number("wide", pair.max_abs_error),
    number("wide", pair.cosine, 6),
    cell(remark ? "remarked" : "calm", remark || verdict, remark),
  );
}

function unpairedRow({ name, ours, reason }) {
  const link = layerLink(name, ours ? state.prefix : state.against, { ...runsInState(), name });
  const remark = reason ? `has no twin, and ${reason}` : "has no twin";
  const sides = ours ? [link, cell("")] : [cell(""), link];
  return row(reason ? "failing" : "", ...sides, cell(`remark ${reason ? "bad" : "calm"}`, remark));
}

$("#match").onchange = ({ target }) => change({ match: target.value });
$("#no-pairs button").onclick = () => change({ match: "values" });
$("#common").onchange = ({ target }) => change({ common: target.checked ? "1" : "" });

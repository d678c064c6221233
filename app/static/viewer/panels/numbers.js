// The exact value under the pointer or the cursor, and a grid of those around it.
import { colourOf, inkOn } from "../data/colours.js";
import { valuesAround } from "../data/questions.js";
import { $, element, fill } from "../dom.js";
import { clamp } from "../plane.js";
import { change, state } from "../state.js";
import { drawn, exact, rounded } from "../values.js";
import { showStatus, versionText } from "./card.js";
import { jumpTo, moveCursor } from "./heat-map.js";

const ROWS_BESIDE_SHEET = 5;
const ROWS_ALONE = 15;
const ROW_PIXELS = 21;
const MOST_COLUMNS = 9;
const CHARACTER_PIXELS = 7;
const TOOLTIP_GAP = 16;

const card = $("#numbers");
const table = $("table", card);
const tooltip = $("#tooltip");
const indexField = $("#index");
let plane;

export function drawNumbers(scene, picture, pointed) {
  const focus = pointed?.cell ?? scene.plane.cursor;
  const result = scene.undecided ? {} : valuesAround(scene, focus);
  const values = result.answer?.at(focus) && result.answer;
  tooltip.hidden = !pointed || result.replaced;
  plane = scene.plane;
  if (!showStatus(card, scene, { ...result, answer: values })) return;
  $("#exact").checked = Boolean(state.exact);

  table.style.height = `${(rowCount(scene.plane) + 1) * ROW_PIXELS}px`; // also while it is empty
  const inputs = [values, scene.meaning, ...focus];
  fill($("#readout"), inputs, () => reading(scene, values, focus));
  const samePicture = values && picture && ofOneMoment(values, picture);
  const tint = (value) => samePicture && colourOf(drawn(value), picture.range, scene.colormap);
  fill(table, [...inputs, picture, state.exact, table.clientWidth], () =>
    values ? grid(scene, values, focus, tint) : [],
  );

  if (!pointed) return;
  const caveat = () =>
    element(
      "span",
      { className: "warning" },
      `This is ${versionText(values)}; the picture is ${versionText(picture)}.`,
    );
  fill(tooltip, [...inputs, picture], () => [
    ...reading(scene, values, focus),
    values && !samePicture && caveat(),
  ]);
  placeTooltip(pointed.point);
}

function rowCount({ lengths, channelAxis }) {
  return Math.min(lengths[0], channelAxis === undefined ? ROWS_ALONE : ROWS_BESIDE_SHEET);
}

function ofOneMoment(values, picture) {
  return picture.otherVersions
    ? versionText(values) === versionText(picture)
    : values.version === picture.version;
}

function reading({ plane }, values, cell) {
  const found = Object.entries(values?.at(cell) ?? {});
  const line = ([kind, value]) =>
    element(
      "span",
      { className: kind },
      found.length > 1 && element("span", { className: "note" }, kind),
      element("strong", {}, exact(value)),
    );
  return [
    element("span", { className: "place" }, plane.spell(plane.indexOf(cell))),
    ...found.map(line),
  ];
}

function grid({ plane, showsError }, values, focus, tint) {
  const spell = state.exact ? exact : rounded;
  const shown = (cell) => values.at(cell)?.[showsError ? "error" : "value"];
  const around = (side, most) => {
    const length = Math.min(most, plane.lengths[side]);
    const first = clamp(focus[side] - Math.floor(length / 2), 0, plane.lengths[side] - length);
    return Array.from({ length }, (_, at) => first + at);
  };
  const rows = around(0, rowCount(plane));
  const texts = around(1, MOST_COLUMNS).flatMap((column) => [
    String(column),
    ...rows.map((row) => spell(shown([row, column]) ?? 0)),
  ]);
  const pixels = (text) => (text.length + 1.2) * CHARACTER_PIXELS;
  const room = table.clientWidth - pixels(String(rows.at(-1)));
  const columns = around(
    1,
    clamp(Math.floor(room / Math.max(pixels("0.00000"), ...texts.map(pixels))), 1, MOST_COLUMNS),
  );
  table.style.setProperty("--columns", columns.length);

  const entry = (cell) => {
    const value = shown(cell);
    if (value === undefined) return element("td");
    const title = `${plane.spell(plane.indexOf(cell))}: ${exact(value)}`;
    const className = String(cell) === String(focus) ? "focus" : "";
    const made = element("td", { title, className, onclick: () => moveCursor(cell) }, spell(value));
    const background = tint(value);
    if (background) Object.assign(made.style, { background, color: inkOn(background) });
    return made;
  };
  const heading = (position) => element("th", {}, String(position));
  return [
    element("tr", {}, heading(""), ...columns.map(heading)),
    ...rows.map((row) =>
      element("tr", {}, heading(row), ...columns.map((column) => entry([row, column]))),
    ),
  ];
}

function placeTooltip([y, x]) {
  const stage = tooltip.parentElement;
  const beside = (at, size, room) =>
    Math.max(0, at + TOOLTIP_GAP + size > room ? at - TOOLTIP_GAP - size : at + TOOLTIP_GAP);
  tooltip.style.translate = `${beside(x, tooltip.offsetWidth, stage.clientWidth)}px ${beside(y, tooltip.offsetHeight, stage.clientHeight)}px`;
}

$("#exact").onchange = ({ target }) => change({ exact: target.checked ? "1" : "" });
indexField.oninput = () => indexField.setCustomValidity("");
indexField.onkeydown = ({ key }) => {
  if (key !== "Enter") return;
  try {
    jumpTo(plane.parse(indexField.value));
    indexField.value = "";
  } catch ({ message }) {
    indexField.setCustomValidity(message);
    indexField.reportValidity();
  }
};

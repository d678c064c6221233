// The list on the left. Only the rows in sight exist, so its length does not matter.
import { catalog, matching } from "../data/catalog.js";
import { $, element, fill, say, setField } from "../dom.js";
import { clamp } from "../plane.js";
import { redraw } from "../redraw.js";
import { change, linkTo, open, state } from "../state.js";
import { counted, plural } from "../values.js";

const ROW_PIXELS = 46;
const SPARE_ROWS = 6;
const byName = new Intl.Collator("en", { numeric: true }).compare;

const scroller = $("#tensors");
const rows = scroller.firstElementChild;
let listed = [];
let listedFrom = {};
let revealed = "";

export function drawTensorList() {
  const { tensors, complete } = catalog;
  const { search, order, name } = state;
  if (
    listedFrom.tensors !== tensors ||
    listedFrom.search !== search ||
    listedFrom.order !== order
  ) {
    listed = matching(tensors, search).sort((a, b) =>
      order === "name" ? byName(a.name, b.name) : a.id - b.id,
    );
    listedFrom = { tensors, search, order };
  }
  setField($("#search"), search);
  $("#order").value = order;
  say(
    $("#count"),
    `${search && `${counted(listed.length)} of `}${plural(tensors.size, "tensor")}${complete ? "" : "…"}`,
  );
  rows.style.height = `${listed.length * ROW_PIXELS}px`;
  if (revealed !== name && complete && tensors.has(name)) reveal(name);

  const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_PIXELS) - SPARE_ROWS);
  const inSight = listed.slice(
    first,
    first + Math.ceil(scroller.clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS,
  );
  const focused = rows.contains(document.activeElement);
  rows.style.paddingTop = `${first * ROW_PIXELS}px`;
  fill(rows, [name, ...inSight.flatMap((tensor) => [tensor.id, remark(tensor)])], () =>
    inSight.map(row),
  );
  if (focused && !rows.contains(document.activeElement))
    $("[aria-current]", rows)?.focus({ preventScroll: true });
}

function row(tensor) {
  const { name, dtype, shape } = tensor;
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(tensor);
  };
  return element(
    "a",
    { href: linkTo(name), title: name, ariaCurrent: name === state.name ? "true" : null, onclick },
    element("span", { className: "name" }, element("bdi", {}, name)),
    element(
      "span",
      { className: "note" },
      `${dtype} · ${shape.join("×") || "scalar"}${remark(tensor)}`,
    ),
  );
}

function remark({ version }) {
  return { 0: " · unwritten", null: " · damaged" }[version] ?? "";
}

/** The cursor and the zoom stay if the shape does, so that layers can be flipped through. */
function choose({ name, shape }) {
  const { at, rows, columns, zoom } = state;
  const alike = String(catalog.tensors.get(state.name)?.shape) === String(shape);
  open(name, { with: counterpart(name), ...(alike && { at, rows, columns, zoom }) });
}

/** If int8/stem is compared with float/stem, then int8/head is compared with float/head. */
function counterpart(name) {
  let [ours, theirs] = [state.name, state.with];
  while (ours && ours.at(-1) === theirs.at(-1))
    [ours, theirs] = [ours.slice(0, -1), theirs.slice(0, -1)];
  const guess = theirs + name.slice(ours.length);
  return state.with && name.startsWith(ours) && catalog.tensors.has(guess) ? guess : "";
}

const positionOf = (name) => listed.findIndex((tensor) => tensor.name === name);

function reveal(name) {
  const top = positionOf(name) * ROW_PIXELS;
  if (top >= 0)
    scroller.scrollTop = clamp(scroller.scrollTop, top + ROW_PIXELS - scroller.clientHeight, top);
  revealed = name;
}

function onKey(event) {
  const at = positionOf(state.name);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Enter: event.target.id === "search" ? 0 : -1 }[
    event.key
  ];
  if (!listed[next]) return;
  event.preventDefault();
  choose(listed[next]);
}

scroller.onscroll = redraw;
scroller.onkeydown = $("#search").onkeydown = onKey;
$("#search").oninput = ({ target }) => {
  scroller.scrollTop = 0;
  change({ search: target.value });
};
$("#order").onchange = ({ target }) => change({ order: target.value });
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  $("#search").select();
});

// The list on the left, with its search, filter and order.
import { catalog } from "../data/catalog.js";
import { findings, isUnread, lookAt } from "../data/nonfinite.js";
import { $, fill, say, setField } from "../dom.js";
import { LongList } from "../long-list.js";
import { change, open, state } from "../state.js";
import { counted, plural } from "../values.js";
import { listed, setFolded, unfoldAll } from "./listed.js";
import { groupRow, stepTo, tensorRow } from "./rows.js";

const ROW_PIXELS = 42;
const MOST_ELEMENTS_UNASKED = 1 << 24; // a larger tensor is not read just for being in sight

const list = new LongList($("#tensors"), ROW_PIXELS, ROW_PIXELS);
let revealed = "";

export function drawTensorList() {
  setField($("#search"), state.search);
  $("#order").value = state.order;
  $("#only").value = state.only;
  const revealing = revealed !== state.name && catalog.complete && reveal(state.name);
  const { items, passed, candidates } = listed();
  const inSight = list.inSight(items);
  // The first row is out of sight, and lends its place to its group's head, which sticks.
  if (inSight[0]?.head) inSight[0] = { head: inSight[0].head };

  const tensors = inSight.map(({ tensor }) => tensor).filter(Boolean);
  const inputs = [state.name, state.prefix, findings.revision, items, list.rows.style.paddingTop];
  fill(list.rows, [...inputs, ...tensors.map(({ version }) => version)], () =>
    inSight.map((item) => (item.tensor ? tensorRow(item) : groupRow(item.head))),
  );
  if (revealing && list.rows.contains(document.activeElement))
    $("a[aria-current]", list.rows)?.focus({ preventScroll: true });

  const scanning = state.only === "nonfinite";
  lookAt(scanning ? candidates : tensors.filter(isSmall));
  const unread = scanning && candidates.filter(isUnread).length;
  say($("#unread"), unread && `${counted(unread)} not read yet…`);
  const share = state.search || state.only ? `${counted(passed.length)} of ` : "";
  say($("#count"), share + plural(catalog.tensors.size, "tensor") + (catalog.complete ? "" : "…"));
}

function isSmall({ shape }) {
  return shape.reduce((product, length) => product * length, 1) <= MOST_ELEMENTS_UNASKED;
}

const positionIn = (items, name) => items.findIndex(({ tensor }) => tensor?.name === name);

function reveal(name) {
  if (!catalog.tensors.has(name)) return false;
  revealed = name;
  const { passed } = listed();
  const head = passed[positionIn(passed, name)]?.head;
  if (head?.folded) setFolded(head.prefix, false);
  const { items } = listed();
  const position = positionIn(items, name);
  list.inSight(items);
  if (position >= 0) list.reveal(position);
  return true;
}

function onKey(event) {
  const { passed } = listed();
  const at = positionIn(passed, state.name);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Enter: event.target.id === "search" ? 0 : -1 }[
    event.key
  ];
  if (!passed[next]) return;
  event.preventDefault();
  open(stepTo(passed[next].tensor));
}

/** No fold may hide what is looked for. */
function narrow(changes) {
  list.scroller.scrollTop = 0;
  unfoldAll();
  change(changes);
}

list.scroller.onkeydown = $("#search").onkeydown = onKey;
$("#search").oninput = ({ target }) => narrow({ search: target.value });
$("#only").onchange = ({ target }) => narrow({ only: target.value });
$("#order").onchange = ({ target }) => change({ order: target.value });
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  $("#search").select();
});

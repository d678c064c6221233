// Choosing the plane: its two axes, and a position on each of the others.
import { $, element, fill, say, setField } from "../dom.js";
import { clamp, NO_ROWS } from "../plane.js";
import { change, state } from "../state.js";

const axisMenus = [$("#rows"), $("#columns")];
let plane;

export function drawPickers(scene) {
  plane = scene.plane;
  say(
    $("#plane-title"),
    scene.showsError ? "Absolute error" : plane.isVector ? "Values" : "Heat map",
  );
  Object.assign($("#show"), { hidden: !scene.compared, value: state.show });
  axisMenus.forEach((menu, side) => {
    menu.parentElement.hidden = plane.shape.length < 2;
    fill(menu, plane.labels, () => [
      ...plane.labels.map((label, axis) => element("option", { value: axis }, label)),
      side === 0 && element("option", { value: NO_ROWS }, "just one"),
    ]);
    menu.value = plane.axes[side] ?? NO_ROWS;
  });
  fill($("#pickers"), [plane.shape, plane.labels, plane.pickers].map(String), () =>
    plane.pickers.map(picker),
  );
  plane.pickers.forEach((axis, at) => {
    const [slider, field] = $("#pickers").children[at].querySelectorAll("input");
    slider.value = plane.index[axis];
    setField(field, plane.index[axis]);
    if (field.value !== "" && field.valueAsNumber !== plane.index[axis])
      field.value = plane.index[axis];
  });
}

export function pick(axis, position) {
  change({ at: plane.index.with(axis, clamp(position, 0, plane.shape[axis] - 1)).join() });
}

function picker(axis) {
  const label = plane.labels[axis];
  const oninput = ({ target }) =>
    target.value !== "" && pick(axis, Math.trunc(target.valueAsNumber));
  const limits = { min: 0, max: plane.shape[axis] - 1, oninput };
  return element(
    "div",
    {},
    element("strong", {}, label),
    element("input", { type: "range", ariaLabel: `Slide ${label}`, ...limits }),
    element("input", { type: "number", ariaLabel: `Position on ${label}`, ...limits }),
    element("span", { className: "note" }, `of ${plane.shape[axis]}`),
  );
}

axisMenus.forEach((menu, side) => {
  menu.onchange = () => {
    const axis = menu.value === NO_ROWS ? undefined : Number(menu.value);
    const [rows = NO_ROWS, columns] =
      axis === plane.axes[1 - side] ? plane.axes.toReversed() : plane.axes.with(side, axis);
    change({ rows, columns, zoom: "" });
  };
});
$("#show").onchange = ({ target }) => change({ show: target.value, low: "", high: "" });

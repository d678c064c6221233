// The list's two kinds of row.
import { catalog } from "../data/catalog.js";
import { nonfiniteIn } from "../data/nonfinite.js";
import { element } from "../dom.js";
import { NO_RUNS, runsOfOpenPair } from "../pairing.js";
import { redraw } from "../redraw.js";
import { linkTo, open, state } from "../state.js";
import { counted, plural } from "../values.js";
import { setFolded } from "./listed.js";
import { shortName } from "./short-name.js";

const STATES = { empty: "unwritten", torn: "torn", damaged: "damaged" };

export function groupRow({ prefix, folded, count, total }) {
  const fold = () => {
    setFolded(prefix, !folded);
    redraw();
  };
  const isOpen = !state.name && state.prefix === prefix;
  return element(
    "div",
    { className: "head", ariaCurrent: isOpen ? "true" : null },
    element("button", {
      ariaLabel: `Fold ${prefix}`,
      ariaExpanded: String(!folded),
      onclick: fold,
    }),
    element(
      "button",
      { title: `All layers of ${prefix}`, onclick: () => open({ ...NO_RUNS, prefix }) },
      shortName(prefix),
    ),
    element(
      "span",
      { className: "note", title: plural(total, "tensor") },
      count < total ? `${counted(count)} of ${counted(total)}` : counted(total),
    ),
  );
}

export function tensorRow({ head, tensor }) {
  const { name, dtype, shape } = tensor;
  return element(
    "a",
    {
      ...linkTo({ name }, () => stepTo(tensor)),
      className: head ? "member" : "",
      title: name,
      ariaCurrent: name === state.name ? "true" : null,
    },
    shortName(name.slice(head.prefix?.length) || name),
    element("span", { className: "note" }, `${dtype} · ${shape.join("×") || "scalar"}`),
    mark(tensor),
  );
}

function mark(tensor) {
  if (tensor.state !== "ready")
    return element("span", { className: `mark ${tensor.state}` }, STATES[tensor.state]);
  const finding = nonfiniteIn(tensor);
  if (!finding) return null;
  const className = finding.version < tensor.version ? "mark old" : "mark";
  const title = `${counted(finding.nan)} NaN and ${counted(finding.infinite)} ∞ in v${finding.version}`;
  return element("span", { className, title }, finding.nan ? "NaN" : "∞");
}

/** A comparison goes on. The cursor and the zoom stay if the shape does, to flip through layers. */
export function stepTo({ name, shape }) {
  const { at, rows, columns, zoom } = state;
  const alike = String(catalog.tensors.get(state.name)?.shape) === String(shape);
  return { name, ...runsOfOpenPair(), ...(alike && { at, rows, columns, zoom }) };
}

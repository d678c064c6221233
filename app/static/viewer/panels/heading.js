// The tensor's name and description, and what it is compared with.
import { catalog, matching } from "../data/catalog.js";
import { $, element, fill, say, setField } from "../dom.js";
import { comparingRuns, isCompared, NO_RUNS, runsInState } from "../pairing.js";
import { redraw } from "../redraw.js";
import { change, linkTo, state } from "../state.js";
import { rounded } from "../values.js";

const MOST_CANDIDATES = 40;
const withField = $("#with");

export function drawHeading({ name, tensor, other, otherName }) {
  say($("#name"), name);
  const inRun = state.prefix && name.startsWith(state.prefix);
  say($("#back"), inRun && [state.prefix, state.against].filter(Boolean).join(" against "));
  Object.assign($("#back"), linkTo(runsInState()));
  fill($("#facts"), [tensor?.id, tensor?.version], () => (tensor ? facts(tensor) : []));
  $("#dequantize-label").hidden = !tensor?.quantization || Boolean(other); // a comparison always does
  $("#dequantize").checked = !state.stored;
  setField(withField, otherName);
  $("#stop-comparing").hidden = !otherName && !isCompared(name);
  if (document.activeElement === withField && tensor) {
    fill($("#candidates"), [catalog.tensors.size, tensor.id, withField.value], () =>
      candidates(tensor),
    );
  }
}

function facts({
  dtype,
  shape,
  layout,
  quantization,
  padding,
  parent,
  origin,
  contiguous,
  version,
}) {
  const axes = shape.map((length, axis) =>
    layout ? `${layout[axis].toLowerCase()} ${length}` : length,
  );
  const all = [
    dtype,
    axes.join(" × ") || "scalar",
    quantization && quantized(quantization),
    parent
      ? `in ${parent} at ${origin.join(", ")}`
      : !contiguous && (padding ? "padded" : "strided"),
    `version ${version}`,
  ];
  return all.filter(Boolean).map((fact) => element("span", {}, fact));
}

function quantized({ scale, zero_point, axis }) {
  return axis === undefined
    ? `scale ${rounded(scale)}, zero point ${zero_point}`
    : `quantized along axis ${axis}`;
}

/** Tensors with as many elements; first those whose names end as this one's does. */
function candidates(tensor) {
  const size = ({ shape }) => shape.reduce((product, length) => product * length, 1);
  const ending = tensor.name.split("/").at(-1);
  return matching([...catalog.tensors.values()], withField.value)
    .filter((each) => each.name !== tensor.name && size(each) === size(tensor))
    .sort((a, b) => b.name.endsWith(ending) - a.name.endsWith(ending))
    .slice(0, MOST_CANDIDATES)
    .map(({ name }) => element("option", { value: name }));
}

/** A name that is typed ends a comparison of runs; stepping to another layer starts one anew. */
function compareWith(name) {
  const runs = comparingRuns() && { ...NO_RUNS, prefix: name ? "" : state.prefix };
  change({ ...runs, with: name, show: "", low: "", high: "" });
}

$("#stop-comparing").onclick = () => compareWith("");
withField.onfocus = redraw;
withField.oninput = () => (withField.value ? redraw() : compareWith(""));
withField.onchange = () => compareWith(withField.value);
$("#dequantize").onchange = ({ target }) =>
  change({ stored: target.checked ? "" : "1", low: "", high: "" });

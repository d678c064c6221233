// What the panels ask the service. Each gives what `Slot.want` does.
import { clamp, covers, isThin } from "../plane.js";
import { absoluteError, toValues } from "../values.js";
import { request, requestJson, tensorPath } from "./api.js";
import { noteStatistics } from "./nonfinite.js";

const BINS = 64;
const TOP = 15;
const VALUES_STEP = 16;

export function statistics({ subject, tensor, dequantize }) {
  return subject.want("statistics", dequantize, false, async (options) => {
    const figures = await askForFigures(tensor, { bins: BINS, dequantize }, options);
    noteStatistics({ ...figures, name: tensor.name, id: tensor.id });
    return figures;
  });
}

export function channelStatistics(scene, channels) {
  const { plane } = scene;
  const parameters = { ...plane.selection(plane.whole, channels), by: plane.channelAxis };
  return wantFigures(scene, "channel statistics", parameters);
}

export function topValues(scene) {
  const { plane } = scene;
  return wantFigures(scene, "top", { ...plane.selection(plane.whole), top: TOP });
}

export function comparison(subject, tolerances) {
  const { tensor, other } = subject;
  const parameters = { with: other.name, ...tolerances, if_id: tensor.id };
  const ask = (options) =>
    requestJson(tensorPath(tensor.name, "/compare"), parameters, { ...options, method: "POST" });
  return subject.want("comparison", JSON.stringify(parameters), true, ask);
}

/** A picture of a region, whose longer side has at most `size` pixels. */
export function picture(scene, slot, { region, channels, size, range = scene.range }) {
  const { subject, tensor, plane, dequantize, colormap, showsError } = scene;
  const unshared = plane.unshared.find((axis) => !plane.axes.includes(axis));
  // A picture shrinks in squares, which would merge a thin plane's rows: they go as channels.
  const hasFewRows = isThin(plane.lengths, 0) && !plane.isVector && 2 * plane.lengths[0] < size;
  const rowsApart = hasFewRows && !channels && unshared === undefined;
  const parameters = {
    ...plane.selection(region, channels),
    by: channels ? plane.channelAxis : rowsApart ? plane.axes[0] : unshared,
    with: showsError ? scene.other.name : undefined,
    vmin: range[0],
    vmax: range[1],
    percentile: range.includes(undefined) ? scene.percentile : undefined,
    size,
    colormap: plane.isVector ? "gray" : colormap, // a line's heights are read from it
    dequantize,
    if_id: tensor.id,
  };
  return subject.want(
    slot,
    JSON.stringify([parameters, plane.axes]),
    showsError,
    async (options) => {
      const reply = await request(tensorPath(tensor.name, "/image"), parameters, options);
      const header = (name) => Number(reply.headers.get(name));
      const bitmap = await createImageBitmap(await reply.blob(), { colorSpaceConversion: "none" });
      return {
        bitmap: rowsApart ? withoutGaps(bitmap) : bitmap,
        rowShrink: rowsApart || plane.isVector ? 1 : header("image-shrink"),
        version: header("tensor-version"),
        range: [header("image-min"), header("image-max")],
        shrink: header("image-shrink"),
        columns: header("image-columns"),
        transposed: plane.transposed && !rowsApart,
        meaning: scene.meaning,
        region,
        channels,
      };
    },
  );
}

/** Every other row of a sheet of rows is a gap. */
function withoutGaps(sheet) {
  const canvas = new OffscreenCanvas(sheet.width, (sheet.height + 1) / 2);
  for (let row = 0; row < canvas.height; row++)
    canvas.getContext("2d").drawImage(sheet, 0, 2 * row, sheet.width, 1, 0, row, sheet.width, 1);
  return canvas.transferToImageBitmap();
}

/** The elements around a cell. The answer's `at(cell)` gives {value, expected, error}, or undefined. */
export function valuesAround(scene, cell) {
  const { subject, tensor, other, plane, dequantize, meaning } = scene;
  const region = cell.map((position, side) => {
    const start = position - (position % VALUES_STEP) - VALUES_STEP;
    return [start, start + 3 * VALUES_STEP].map((end) => clamp(end, 0, plane.lengths[side]));
  });
  const read = (side, parameters, options) =>
    requestJson(
      tensorPath(side.name, "/data"),
      { ...plane.selection(region), format: "json", if_id: side.id, ...parameters },
      options,
    );

  const result = subject.want("values", `${meaning} ${region}`, scene.compared, async (options) => {
    const layout = plane.byName ? tensor.layout : undefined;
    const [ours, theirs] = await Promise.all([
      read(tensor, { dequantize }, options),
      scene.compared && read(other, { dequantize: Boolean(other.quantization), layout }, options),
    ]);
    const [values, expectedValues] = [toValues(ours), theirs && toValues(theirs)];
    const at = (place) => {
      if (!covers(region, place)) return undefined;
      const offset = plane.offset(region, place);
      const [value, expected] = [values[offset], expectedValues[offset]];
      return theirs ? { value, expected, error: absoluteError(value, expected) } : { value };
    };
    return { version: ours.version, meaning, at };
  });
  return result.earlier?.meaning === meaning ? { answer: result.earlier } : result;
}

function wantFigures({ subject, tensor, dequantize }, slot, selected) {
  const parameters = { ...selected, dequantize };
  return subject.want(slot, JSON.stringify(parameters), false, (options) =>
    askForFigures(tensor, parameters, options),
  );
}

function askForFigures({ name, id }, parameters, options) {
  return requestJson(tensorPath(name, "/stats"), { ...parameters, if_id: id }, options);
}

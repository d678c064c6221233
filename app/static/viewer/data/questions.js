// What the panels ask the service. Each gives {answer, problem, earlier}, as `Subject.want` does.
import { clamp, covers } from "../plane.js";
import { absoluteError, toValues } from "../values.js";
import { request, requestJson, tensorPath } from "./api.js";

const BINS = 64;
const VALUES_STEP = 16;

export function statistics({ subject, tensor, dequantize }) {
  return wantJson(subject, "statistics", tensorPath(tensor.name, "/stats"), {
    bins: BINS,
    dequantize,
  });
}

export function channelStatistics({ subject, tensor, plane, dequantize }, channels) {
  const parameters = {
    ...plane.selection(plane.whole, channels),
    by: plane.channelAxis,
    dequantize,
  };
  return wantJson(subject, "channel statistics", tensorPath(tensor.name, "/stats"), parameters);
}

export function comparison(subject, tolerances) {
  const { tensor, other } = subject;
  const parameters = { with: other.name, ...tolerances };
  const ask = (options) =>
    requestJson(tensorPath(tensor.name, "/compare"), parameters, { ...options, method: "POST" });
  return subject.want("comparison", JSON.stringify(parameters), true, ask);
}

/** A picture of a region, whose longer side has at most `size` pixels. */
export function picture(scene, slot, { region, channels, size, range = scene.range }) {
  const { subject, tensor, plane, dequantize, colormap, showsError } = scene;
  const parameters = {
    ...plane.selection(region, channels),
    by: channels ? plane.channelAxis : plane.unshared.find((axis) => !plane.axes.includes(axis)),
    with: showsError ? scene.other.name : undefined,
    vmin: range[0],
    vmax: range[1],
    size,
    colormap,
    dequantize,
  };
  return subject.want(
    slot,
    JSON.stringify([parameters, plane.axes]),
    showsError,
    async (options) => {
      const reply = await request(tensorPath(tensor.name, "/image"), parameters, options);
      const header = (name) => Number(reply.headers.get(name));
      return {
        bitmap: await createImageBitmap(await reply.blob(), { colorSpaceConversion: "none" }),
        version: header("tensor-version"),
        range: [header("image-min"), header("image-max")],
        shrink: header("image-shrink"),
        columns: header("image-columns"),
        transposed: plane.transposed,
        meaning: scene.meaning,
        region,
        channels,
      };
    },
  );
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
      { ...plane.selection(region), format: "json", ...parameters },
      options,
    );

  const { answer, problem, earlier } = subject.want(
    "values",
    `${meaning} ${region}`,
    scene.compared,
    async (options) => {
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
    },
  );
  return { answer: answer ?? (earlier?.meaning === meaning ? earlier : null), problem };
}

function wantJson(subject, slot, path, parameters) {
  return subject.want(slot, JSON.stringify(parameters), false, (options) =>
    requestJson(path, parameters, options),
  );
}

// The zoomable picture of one plane or vector, with the cursor on it.
import { picture as askForPicture } from "../data/questions.js";
import { $, blankCanvas, outline, say } from "../dom.js";
import { listenForGestures } from "../gestures.js";
import { clamp, covers } from "../plane.js";
import { redraw } from "../redraw.js";
import { change, state } from "../state.js";
import { Viewport } from "../viewport.js";
import { showStatus, shrinkText, versionText } from "./card.js";
import { drawLine } from "./line.js";
import { paint } from "./paint.js";
import { pick } from "./pickers.js";

const SMALLEST_MARK = 6;
const CELL_PIXELS_AFTER_JUMP = 8;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const card = $("#plane");
const canvas = $("#heat-map");
let plane;
let pointer = null;

const viewportAt = (zoom) =>
  new Viewport(plane.lengths, [canvas.clientHeight, canvas.clientWidth], zoom);
const viewport = () => viewportAt(state.zoom);

/** Gives the picture in front, if it is of this plane, and the cell and point under the pointer. */
export function drawHeatMap(scene, topValues) {
  plane = scene.plane;
  const view = viewport();
  const { layers, ...result } = scene.undecided ? { layers: [] } : layersFor(scene, view);
  const front = layers.at(-1);
  const picture = front?.meaning === scene.meaning ? front : undefined;
  if (!showStatus(card, scene, { ...result, answer: picture })) return { replaced: true };
  say($("#shrink"), picture && shrinkText(picture));

  const context = blankCanvas(canvas, canvas.clientWidth, canvas.clientHeight);
  const cell = picture && pointer && cellAt(pointer);
  if (!plane.isVector) {
    drawLayers(context, view, layers);
    if (cell) mark(context, view, cell, "#fff8");
    if (picture) mark(context, view, plane.cursor, "#fff");
  } else if (front) {
    const labels = !scene.showsError && picture && topValues?.version === picture.version;
    const marked = { axis: plane.axes[1], cursor: plane.cursor[1], pointed: cell?.[1] };
    drawLine(context, view, front, { ...marked, top: labels ? topValues.top : [] });
  }
  return { picture, pointed: cell ? { cell, point: pointer } : null };
}

function drawLayers(context, view, layers) {
  for (const layer of layers) {
    const cells = layer.region.map(([start, end]) => end - start);
    const corner = view.pointOf(layer.region.map(([start]) => start));
    paint(context, layer, {
      cells,
      corner,
      size: cells.map((count, side) => count * view.scales[side]),
    });
  }
}

/** Takes the cursor to an index of the whole tensor, and zooms in until its element can be seen. */
export function jumpTo(index) {
  const cell = plane.axes.map((axis) => index[axis] ?? 0);
  change({
    at: index.join(),
    zoom: viewport().showing(cell, viewport().cellPixels < 2 ? CELL_PIXELS_AFTER_JUMP : 0),
  });
  canvas.focus({ preventScroll: true });
}

/** The whole plane, which sets the scale; and over it, if that had to shrink, the part in sight. */
function layersFor(scene, view) {
  const sized = ({ region, shrink }) => ({
    region,
    size: Math.ceil(Math.max(...region.map(([start, end]) => end - start)) / shrink),
  });
  const [far, near] = [viewportAt("").needs(), view.needs()];
  const overview = askForPicture(scene, "overview", sized(far));
  if (!overview.answer) {
    // The last plane stays for a moment, dimmed and mute, so that a slider does not flicker.
    const { earlier } = overview;
    return {
      ...overview,
      layers: String(earlier?.region) === String(plane.whole) ? [earlier] : [],
    };
  }
  if (near.shrink >= overview.answer.shrink) return { ...overview, layers: [overview.answer] };

  const { answer, earlier, problem, late } = askForPicture(scene, "detail", {
    ...sized(near),
    range: overview.answer.range,
  });
  const matches = (layer) => versionText(layer) === versionText(overview.answer);
  if (answer) return { layers: matches(answer) ? [overview.answer, answer] : [answer], late };
  const fits =
    earlier?.meaning === scene.meaning && matches(earlier) && earlier.shrink >= near.shrink;
  return {
    layers: fits ? [overview.answer, earlier] : [overview.answer],
    problem,
    late: overview.late,
  };
}

function mark(context, view, cell, colour) {
  const [height, width] = view.scales.map((pixels) => Math.max(pixels, SMALLEST_MARK));
  const [y, x] = view.pointOf(cell.map((position) => position + 0.5));
  outline(context, x - width / 2, y - height / 2, width, height, colour);
}

function cellAt(point) {
  const cell = viewport().placeOf(point).map(Math.floor);
  return covers(plane.whole, cell) ? cell : null;
}

export function moveCursor(cell) {
  const inside = cell.map((position, side) => clamp(position, 0, plane.lengths[side] - 1));
  change({ at: plane.indexOf(inside).join(), zoom: viewport().showing(inside) });
}

function zoomAtCursor(factor) {
  const view = viewport();
  const point = view.pointOf(plane.cursor.map((position) => position + 0.5));
  const seen =
    state.at &&
    covers(
      view.size.map((pixels) => [0, pixels]),
      point,
    );
  change({ zoom: view.zoomed(factor, seen ? point : view.size.map((pixels) => pixels / 2)) });
}

listenForGestures(canvas, {
  hover(point) {
    pointer = point;
    redraw();
  },
  click: (point) => cellAt(point) && change({ at: plane.indexOf(cellAt(point)).join() }),
  drag: (by) => change({ zoom: viewport().panned(by) }),
  zoom: (factor, point) => change({ zoom: viewport().zoomed(factor, point) }),
});
$("#zoom-in").onclick = () => zoomAtCursor(2);
$("#zoom-out").onclick = () => zoomAtCursor(1 / 2);
$("#fit").onclick = () => change({ zoom: "" });

canvas.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const button = { "+": "#zoom-in", "=": "#zoom-in", "-": "#zoom-out", 0: "#fit" }[event.key];
  const turn = { PageUp: -1, PageDown: 1 }[event.key];
  const step = ARROWS[event.key];
  if (button) $(button).click();
  else if (step)
    moveCursor(
      plane.cursor.map((position, side) => position + step[side] * (event.shiftKey ? 10 : 1)),
    );
  else if (turn && plane.pickers.length)
    pick(plane.channelAxis, plane.index[plane.channelAxis] + turn);
  else return;
  pointer = null;
  event.preventDefault();
};
new ResizeObserver(redraw).observe(canvas);

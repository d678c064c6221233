// Every channel as a tile, on one scale. The service's sheet is cut up and laid out to fit the card.
import { channelStatistics, picture as askForPicture } from "../data/questions.js";
import { $, blankCanvas, element, fill, outline, say } from "../dom.js";
import { clamp } from "../plane.js";
import { redraw } from "../redraw.js";
import { counted, marks, rounded, toValue } from "../values.js";
import { showStatus, shrinkText } from "./card.js";
import { paint } from "./paint.js";
import { pick } from "./pickers.js";
import { suspects } from "./suspects.js";

const MOST_CHANNELS = 4096;
const SMALLEST_TILE = 14;
const MOST_STRETCH = 6; // a plane thinner than this is drawn this thin
const GAP = 2;
const MARGIN = 3;
const MOST_NAMED = 4;
const CURRENT_COLOUR = "#ff8a1f";

const card = $("#sheet");
const canvas = $("canvas", card);
let shown = null;
let drawnFrom = [];
let pointed;
let namesAll = false;

export function drawSheet(scene) {
  const { plane } = scene;
  const axis = plane.channelAxis;
  card.hidden = axis === undefined || plane.isVector;
  if (card.hidden) return;

  const current = plane.index[axis];
  const first = current - (current % MOST_CHANNELS);
  const channels = [first, Math.min(first + MOST_CHANNELS, plane.shape[axis])];
  const tiles = arrange(channels[1] - first, plane.lengths, canvas.parentElement);
  const wanted = { region: plane.whole, channels, size: sheetPixels(tiles, plane) };
  const result = scene.undecided ? {} : askForPicture(scene, "sheet", wanted);
  const picture = result.answer;
  if (!showStatus(card, scene, result)) return;
  shown = picture && { axis, first, tiles };

  const inputs = [picture, current, tiles.columns, ...tiles.size, devicePixelRatio];
  if (inputs.some((input, at) => input !== drawnFrom[at]))
    drawTiles(picture, tiles, plane.lengths, current - first);
  drawnFrom = inputs;

  const label = plane.labels[axis];
  const span =
    tiles.count < plane.shape[axis] ? `${label}: ${first} to ${channels[1] - 1}` : `along ${label}`;
  const scale = picture && marks(picture.range, 3).join(" to ");
  say(
    $("header .note", card),
    picture && [span, `scale ${scale}`, shrinkText(picture)].filter(Boolean).join(" · "),
  );
  const findings = picture && !scene.showsError ? channelStatistics(scene, channels) : {};
  if (!findings.replaced) drawFindings(plane, findings.answer, first, picture?.version);
}

function drawFindings(plane, figures, first, pictureVersion) {
  const byChannel = figures?.by ?? [];
  const caveat = figures && figures.version !== pictureVersion && ` (v${figures.version})`;
  const toggleAll = () => {
    namesAll = !namesAll;
    redraw();
  };
  fill($("footer", card), [figures, caveat, pointed], () => {
    const label = `${plane.labels[plane.channelAxis]}=${pointed}`;
    const parts =
      pointed === undefined
        ? suspects(plane, byChannel, first, { most: MOST_NAMED, onMore: toggleAll })
        : [[label, ...telling(byChannel[pointed - first])].join(" · ")];
    return [element("span", {}, ...parts, parts.length && caveat)];
  });
  const all = $(".suspects", card);
  fill(all, [figures, namesAll], () => (namesAll ? suspects(plane, byChannel, first) : []));
}

/** The columns that make the tiles largest. If they would be too small even so, the card scrolls. */
function arrange(count, [height, width], { clientWidth, clientHeight }) {
  const aspect = clamp(height / width, 1 / MOST_STRETCH, MOST_STRETCH);
  const [across, down] = [clientWidth, clientHeight].map((pixels) => pixels - 2 * MARGIN + GAP);
  let best = SMALLEST_TILE;
  for (let columns = 1; columns <= count; columns++) {
    best = Math.max(
      best,
      Math.floor(
        Math.min(across / columns - GAP, (down / Math.ceil(count / columns) - GAP) / aspect),
      ),
    );
  }
  const columns = clamp(Math.floor(across / (best + GAP)), 1, count);
  return { count, columns, size: [Math.max(1, Math.floor(best * aspect)), best] };
}

/** The `size` at which no tile of the service's roughly square sheet has more pixels than ours. */
function sheetPixels({ count, size }, { lengths, transposed }) {
  const shrink = Math.max(
    1,
    ...lengths.map((length, side) => Math.ceil(length / (size[side] * devicePixelRatio))),
  );
  const [height, width] = transposed ? lengths.toReversed() : lengths;
  const columns = clamp(Math.ceil(Math.sqrt((count * height) / width)), 1, count);
  const span = (tiles, length) => tiles * (Math.ceil(length / shrink) + 1) - 1;
  return Math.max(span(columns, width), span(Math.ceil(count / columns), height));
}

function drawTiles(picture, { count, columns, size }, cells, current) {
  const cornerOf = (tile) =>
    [Math.floor(tile / columns), tile % columns].map(
      (place, side) => MARGIN + place * (size[side] + GAP),
    );
  const [height, width] = [Math.ceil(count / columns), columns].map(
    (tiles, side) => tiles * (size[side] + GAP) - GAP + 2 * MARGIN,
  );
  const context = blankCanvas(canvas, width, height);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  if (!picture) return;
  const pitch = cells.map((length) => Math.ceil(length / picture.shrink) + 1);
  for (let tile = 0; tile < count; tile++) {
    const place = [Math.floor(tile / picture.columns), tile % picture.columns];
    const source = (picture.transposed ? place.toReversed() : place).map(
      (at, side) => at * pitch[side],
    );
    paint(context, picture, { source, cells, corner: cornerOf(tile), size });
  }
  outline(context, ...cornerOf(current).toReversed(), ...size.toReversed(), CURRENT_COLOUR);
  const [scroller, [top]] = [canvas.parentElement, cornerOf(current)];
  scroller.scrollTop = clamp(
    scroller.scrollTop,
    top + size[0] + MARGIN - scroller.clientHeight,
    top - MARGIN,
  );
}

function telling(figures) {
  if (!figures) return [];
  const moments = ["min", "max", "mean"].filter((key) => figures[key] !== null);
  return [
    ...moments.map((key) => `${key} ${rounded(toValue(figures[key]))}`),
    ...(figures.nan ? [`${counted(figures.nan)} NaN`] : []),
  ];
}

function channelAt({ offsetY, offsetX }) {
  if (!shown) return undefined;
  const { count, columns, size } = shown.tiles;
  const [row, column] = [offsetY, offsetX].map((pixels, side) =>
    Math.floor((pixels - MARGIN) / (size[side] + GAP)),
  );
  const tile = row * columns + column;
  return row >= 0 && column >= 0 && column < columns && tile < count
    ? shown.first + tile
    : undefined;
}

canvas.onclick = (event) => channelAt(event) !== undefined && pick(shown.axis, channelAt(event));
canvas.onpointermove = canvas.onpointerleave = (event) => {
  pointed = event.type === "pointermove" ? channelAt(event) : undefined;
  redraw();
};
new ResizeObserver(redraw).observe(canvas.parentElement);

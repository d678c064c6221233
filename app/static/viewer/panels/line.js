// A vector as a line. Its heights are read from the service's picture of it, in grey, so a vector
// of any length is shrunk there, and keeps its spikes and NaNs.
import { counted, marks, rounded, toValue } from "../values.js";

const MARGIN = 22;
const DOTS_FROM_PIXELS = 8;
const MOST_LABELS = 3;
const LABEL_PIXELS = 90;
const TICK_PIXELS = 50;

const pixelsOf = new WeakMap();

/** `top` holds the largest values, to be labelled; `cursor` is the position that is marked. */
export function drawLine(context, view, picture, { top, axis, cursor, pointed }) {
  const style = getComputedStyle(context.canvas);
  const [height, width] = view.size;
  const [low, high] = picture.range;
  const yAt = (share) => height - MARGIN - share * (height - 2 * MARGIN);
  // Halved, since high - low may overflow.
  const shareOf = (value) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
  const xAt = (position) => view.pointOf([0, position + 0.5])[1];
  const write = (text, x, y, textAlign = "left") => {
    Object.assign(context, { fillStyle: style.color, font: `11px ${style.fontFamily}`, textAlign });
    context.fillText(text, x, y);
  };

  const levels = [low, high, ...(shareOf(0) > 0.05 && shareOf(0) < 0.95 && high > low ? [0] : [])];
  marks(levels, 4).forEach((text, at) => {
    context.fillStyle = style.borderColor;
    context.fillRect(0, yAt(shareOf(levels[at])), width, 1);
    write(text, 14, yAt(shareOf(levels[at])) + (levels[at] < high && at === 0 ? 14 : -5));
  });
  const step = 10 ** Math.max(0, Math.ceil(Math.log10(TICK_PIXELS / view.scales[1])));
  const first = Math.max(0, Math.ceil(view.placeOf([0, LABEL_PIXELS])[1] / step)) * step;
  for (let at = first; at < view.lengths[1] && xAt(at) < width; at += step)
    write(counted(at), xAt(at), height - 8, "center");
  for (const position of [pointed, cursor].filter((each) => each !== undefined)) {
    context.fillStyle = position === cursor ? style.outlineColor : style.borderColor;
    context.fillRect(xAt(position) - 0.5, 0, 1, height);
  }
  trace(context, picture, { xAt, yAt, height, dots: view.scales[1] >= DOTS_FROM_PIXELS, style });

  const labelled = [];
  for (const { index, value } of top.slice(0, MOST_LABELS)) {
    const [x, y] = [xAt(index[axis]), yAt(Math.min(shareOf(Number(value)), 1))];
    const crowds = ([otherX, otherY]) =>
      Math.abs(x - otherX) < LABEL_PIXELS && Math.abs(y - otherY) < 14;
    if (labelled.some(crowds)) continue;
    labelled.push([x, y]);
    const side = x > width - LABEL_PIXELS ? "right" : "left";
    write(
      `${index[axis]}: ${rounded(toValue(value))}`,
      x + (side === "left" ? 6 : -6),
      y - 4,
      side,
    );
  }
}

function trace(context, { bitmap, region, shrink }, { xAt, yAt, height, dots, style }) {
  const pixels = pixelsOf.get(bitmap) ?? readPixels(bitmap);
  const [line, points] = [new Path2D(), new Path2D()];
  let joined = false;
  for (let at = 0; at < pixels.length; at += 4) {
    const [red, green, blue] = pixels.subarray(at, at + 3);
    const [x, y] = [xAt(region[1][0] + (at / 4 + 0.5) * shrink - 0.5), yAt(green / 255)];
    const isFinite = Math.abs(red - green) < 128; // the others have colours of their own
    if (isFinite) {
      line[joined ? "lineTo" : "moveTo"](x, y);
      if (dots || !joined) points.roundRect(x - 2.5, y - 2.5, 5, 5, 2.5);
    } else {
      context.fillStyle = `rgb(${red} ${green} ${blue})`;
      context.fillRect(Math.round(x) - 1, 0, 3, height);
    }
    joined = isFinite;
  }
  const colour = style.accentColor;
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineJoin: "round" });
  context.stroke(line);
  context.fill(points);
}

function readPixels(bitmap) {
  const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  pixelsOf.set(bitmap, context.getImageData(0, 0, bitmap.width, bitmap.height).data);
  return pixelsOf.get(bitmap);
}

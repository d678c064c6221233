// The heat map's geometry: between cells and points on the canvas, both given as [down, across].
import { clamp, isThin } from "./plane.js";
import { finite } from "./state.js";

const LARGEST_CELL = 96;
const STRETCHED_CELL = 28; // a thin plane is stretched, so that it can be seen and pointed at
const MARGIN = 8;
const LINE_SAMPLES = 4; // to a pixel, so that a line reaches both its highs and its lows
const TILE_PIXELS = 256;
const WHOLE_PIXELS = 1 << 20; // a picture this small is fetched whole, and panning asks for nothing

export class Viewport {
  /** `zoom` is the URL's "magnification,row,column", where 1 shows the whole plane. */
  constructor(lengths, size, zoom) {
    const [magnification = 1, ...centre] = zoom.split(",").map(finite);
    const room = size.map((pixels) => Math.max(pixels - 2 * MARGIN, 1));
    const fitting = Math.min(LARGEST_CELL, ...lengths.map((length, side) => room[side] / length));
    this.lengths = lengths;
    this.size = size;
    this.most = LARGEST_CELL / fitting;
    this.magnification = clamp(magnification, 1, this.most);
    this.cellPixels = fitting * this.magnification;
    this.scales = lengths.map((length, side) => {
      const stretched = Math.min(STRETCHED_CELL, room[side] / 2 / length);
      return Math.max(this.cellPixels, isThin(lengths, side) ? stretched : 0);
    });
    this.isLine = lengths[0] === 1 && lengths[1] > 1;
    if (this.isLine) this.scales[0] = room[0];
    this.centre = lengths.map((length, side) => {
      const half = Math.min(room[side] / this.scales[side], length) / 2;
      return clamp(centre[side] ?? length / 2, half, length - half);
    });
  }

  pointOf(cell) {
    return cell.map(
      (position, side) => (position - this.centre[side]) * this.scales[side] + this.size[side] / 2,
    );
  }

  /** In fractions of cells, and perhaps outside the plane. */
  placeOf(point) {
    return point.map(
      (pixels, side) => (pixels - this.size[side] / 2) / this.scales[side] + this.centre[side],
    );
  }

  /** The `zoom` after magnifying by `factor` around a point that stays where it is. */
  zoomed(factor, point) {
    const magnification = clamp(this.magnification * factor, 1, this.most);
    const kept = this.magnification / magnification;
    return spelled(
      magnification,
      this.placeOf(point).map((place, side) => place + (this.centre[side] - place) * kept),
    );
  }

  panned(by) {
    return spelled(
      this.magnification,
      this.centre.map((place, side) => place - by[side] / this.scales[side]),
    );
  }

  /** The `zoom` that shows a cell at `least` pixels or more, moving only if it has to. */
  showing(cell, least = 0) {
    const magnification = this.magnification * Math.max(1, least / this.cellPixels);
    const middle = cell.map((position) => position + 0.5);
    const seen = this.pointOf(middle).every(
      (pixels, side) => 0 < pixels && pixels < this.size[side],
    );
    return spelled(
      magnification,
      seen && magnification === this.magnification ? this.centre : middle,
    );
  }

  /**
   * The region to fetch, and how many elements a pixel covers along each side. The service does all
   * the shrinking, since it keeps spikes and NaNs, which a canvas would drop.
   */
  needs() {
    const samples = this.isLine ? LINE_SAMPLES : devicePixelRatio;
    const shrink = 2 ** Math.max(0, Math.ceil(-Math.log2(this.cellPixels * samples * 0.99)));
    const whole = this.lengths[0] * this.lengths[1] <= WHOLE_PIXELS * shrink ** 2;
    const step = TILE_PIXELS * shrink;
    const [first, last] = [this.placeOf([0, 0]), this.placeOf(this.size)];
    const region = this.lengths.map((length, side) => {
      if (whole && length <= 16 * step) return [0, length];
      return [Math.floor(first[side] / step), Math.ceil(last[side] / step)].map((tile) =>
        clamp(tile * step, 0, length),
      );
    });
    return { region, shrink };
  }
}

function spelled(magnification, centre) {
  if (magnification <= 1) return "";
  return [magnification, ...centre].map((number) => Number(number.toFixed(3))).join(",");
}

// A scrolling list of which only the rows in sight exist, so that its length does not matter.
import { fill } from "./dom.js";
import { clamp } from "./plane.js";
import { redraw } from "./redraw.js";

const SPARE_ROWS = 4;

export class LongList {
  /** The rows go into the last child of `scroller`. `headPixels` at its top are covered. */
  constructor(scroller, rowPixels, headPixels = 0) {
    Object.assign(this, { scroller, rowPixels, headPixels, rows: scroller.lastElementChild });
    scroller.style.setProperty("--row", `${rowPixels}px`);
    scroller.onscroll = redraw;
    new ResizeObserver(redraw).observe(scroller);
  }

  /** Makes room for all the items, and gives those in sight. */
  inSight(items) {
    const { scroller, rows, rowPixels } = this;
    rows.style.height = `${items.length * rowPixels}px`;
    const count = Math.ceil(scroller.clientHeight / rowPixels) + 2 * SPARE_ROWS;
    const scrolled = Math.floor(scroller.scrollTop / rowPixels) - SPARE_ROWS;
    const first = clamp(scrolled, 0, Math.max(0, items.length - count));
    rows.style.paddingTop = `${first * rowPixels}px`;
    return items.slice(first, first + count);
  }

  /** For items that never change. */
  draw(items, row) {
    const shown = this.inSight(items);
    fill(this.rows, shown, () => shown.map(row));
  }

  reveal(position) {
    const { scroller, rowPixels, headPixels } = this;
    const top = this.rows.offsetTop + position * rowPixels;
    const lowest = top + rowPixels - scroller.clientHeight;
    scroller.scrollTop = clamp(scroller.scrollTop, lowest, top - headPixels);
  }
}

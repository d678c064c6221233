// Which two axes are drawn, where the cursor is, and how to ask the service for such elements.
// A cell is [row, column]; a region is [[first row, end], [first column, end]].

const THIN = 8;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const covers = (region, cell) =>
  region.every(([start, end], side) => start <= cell[side] && cell[side] < end);

export const isThin = (lengths, side) => lengths[1 - side] > THIN * lengths[side];

export const NO_ROWS = "none";

export class Plane {
  /** `chosen` is text from the URL: whatever of it does not suit the tensor is ignored. */
  constructor(tensor, other, chosen) {
    const { shape, layout } = tensor;
    const all = [...shape.keys()];
    this.shape = shape;
    this.named = Boolean(layout);
    this.labels = all.map((axis) => (layout ? layout[axis].toLowerCase() : `axis ${axis}`));

    const asked = [chosen.rows, chosen.columns].map((text) =>
      all.find((axis) => String(axis) === text),
    );
    const hasRows = asked[0] !== undefined || chosen.rows === NO_ROWS;
    const usable = hasRows && asked[1] !== undefined && asked[0] !== asked[1];
    /** The axes of the rows and the columns; undefined for those that lack. */
    this.axes = usable ? asked : usualAxes(shape, layout);
    this.lengths = this.axes.map((axis) => shape[axis] ?? 1);
    this.isVector = this.lengths[0] === 1 && this.lengths[1] > 1;
    this.transposed = this.axes[0] > this.axes[1];
    this.pickers = all.filter((axis) => !this.axes.includes(axis) && shape[axis] > 1);
    this.channelAxis =
      this.pickers.find((axis) => this.labels[axis] === "c") ?? this.pickers.at(-1);

    const at = chosen.at.split(",").map((text) => Math.trunc(Number(text)) || 0);
    this.index = shape.map((length, axis) => clamp(at[axis] ?? 0, 0, length - 1));
    this.cursor = this.axes.map((axis) => this.index[axis] ?? 0);
    this.whole = this.lengths.map((length) => [0, length]);
    this.key = `${this.axes} of ${this.indexOf([0, 0])}`;

    // Without names to match by, axes are matched from the last, as leading 1s do not matter.
    this.byName = Boolean(layout && other?.layout);
    const shared = (axis) =>
      this.byName ? other.layout.includes(layout[axis]) : axis >= shape.length - other.shape.length;
    /** Axes of length 1 that the other tensor lacks. A selection for both must leave them out. */
    this.unshared = other ? all.filter((axis) => !shared(axis)) : [];
  }

  /** The index in the whole tensor. */
  indexOf(cell) {
    return this.index.map((position, axis) => cell[this.axes.indexOf(axis)] ?? position);
  }

  /** As "n=0 h=3 w=4 c=5", or "[0, 3, 4, 5]". */
  spell(index) {
    if (!this.named) return `[${index.join(", ")}]`;
    return index.map((position, axis) => `${this.labels[axis]}=${position}`).join(" ");
  }

  /** The index that is typed as `spell` writes it, or loosely so. Axes that are not named stay. */
  parse(text) {
    const items =
      text
        .toLowerCase()
        .replaceAll(/\s*=\s*/g, "=")
        .match(/[^\s,()[\]]+/g) ?? [];
    const named = items.every((item) => item.includes("="));
    if (!named && items.length !== this.shape.length)
      throw new Error(`Type a position for each axis, as in ${this.spell(this.index)}.`);
    const index = [...this.index];
    items.forEach((item, at) => {
      const [label, position] = named ? item.split("=") : [this.labels[at], item];
      const axis = this.labels.indexOf(label);
      const length = this.shape[axis];
      if (axis < 0) throw new Error(`This tensor has no axis ${label}.`);
      if (!/^-?\d+$/.test(position) || position >= length || position < -length)
        throw new Error(`${position} is not on ${label}, which runs from 0 to ${length - 1}.`);
      index[axis] = (Number(position) + length) % length;
    });
    return index;
  }

  /** The query parameters for a region; with `channels`, for that span of the channel axis. */
  selection(region, channels) {
    const items = this.indexOf(region.map((span) => span.join(":")));
    if (channels) items[this.channelAxis] = channels.join(":");
    const axes = [...items.keys()].filter((axis) => !this.unshared.includes(axis));
    if (this.byName)
      return Object.fromEntries(axes.map((axis) => [this.labels[axis], items[axis]]));
    return { index: ["...", ...axes.map((axis) => items[axis])].join(",") };
  }

  /** Where a cell lies among a region's elements, which come in the tensor's own order. */
  offset(region, cell) {
    const [slow, fast] = this.transposed ? [1, 0] : [0, 1];
    const [start, end] = region[fast];
    return (cell[slow] - region[slow][0]) * (end - start) + cell[fast] - start;
  }
}

function usualAxes(shape, layout) {
  const rank = shape.length;
  const image = ["H", "W"].map((letter) => layout?.indexOf(letter) ?? -1);
  if (!image.includes(-1) && image.some((axis) => shape[axis] > 1)) return image;
  if (rank < 2) return [undefined, rank ? 0 : undefined];
  const [height, width, last] = shape.slice(-3);
  const channelsLast =
    width > 1 && width !== last && (height === width || (last <= 4 && Math.min(height, width) > 4));
  if (rank > 2 && !layout && channelsLast) return [rank - 3, rank - 2];
  const long = [...shape.keys()].filter((axis) => shape[axis] > 1);
  if (long.length > 1) return long.slice(-2);
  return long[0] === 0 ? [1, 0] : [0, long[0] ?? 1];
}

/**
 * Draws a picture, or a box of it, so that `cells` elements fill `size` pixels from `corner`.
 * All pairs are [down, across] on the screen; the service draws axes in the tensor's own order.
 */
export function paint(
  context,
  { bitmap, shrink, rowShrink, transposed },
  { source = [0, 0], cells, corner, size },
) {
  const asDrawn = (pair) => (transposed ? pair : pair.toReversed());
  const pixels = [cells[0] / rowShrink, cells[1] / shrink].map(Math.ceil);
  context.save();
  if (transposed) context.transform(0, 1, 1, 0, 0, 0);
  context.drawImage(bitmap, ...[source, pixels, corner, size].flatMap(asDrawn));
  context.restore();
}

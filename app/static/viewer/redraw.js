// Whatever changes anything calls `redraw`; the page is then drawn once, in the next frame.
let drawPage = null;
let pending = false;

export function drawWith(draw) {
  drawPage = draw;
  redraw();
}

export function redraw() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    drawPage();
  });
}

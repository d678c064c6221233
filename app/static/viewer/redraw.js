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
  requestAnimationFrame(drawPending);
}

function drawPending() {
  if (!pending) return;
  pending = false;
  drawPage();
}

// Handlers start from what was last drawn, so a second input within a frame would undo the first.
for (const type of ["keydown", "beforeinput", "pointerdown"])
  addEventListener(type, () => drawPage && drawPending(), { capture: true });

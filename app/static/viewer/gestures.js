// Pointer and wheel events as hover, click, drag and zoom. Points are [down, across].
const CLICK_SLACK = 4;
const LINE_PIXELS = 30;

export function listenForGestures(canvas, { hover, click, drag, zoom }) {
  const pointOf = (event) => {
    const { top, left } = canvas.getBoundingClientRect();
    return [event.clientY - top, event.clientX - left];
  };
  let pressed = null;
  let dragging = false;

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    [pressed, dragging] = [pointOf(event), false];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const point = pointOf(event);
    const moved = pressed?.map((pixels, side) => point[side] - pixels);
    dragging = Boolean(moved) && (dragging || Math.hypot(...moved) > CLICK_SLACK);
    if (dragging) {
      drag(moved);
      pressed = point;
    }
    hover(dragging ? null : point);
  };
  canvas.onpointerup = (event) => {
    if (pressed && !dragging) click(pointOf(event));
    pressed = null;
  };
  canvas.onpointercancel = () => (pressed = null);
  canvas.onpointerleave = () => hover(null);
  canvas.ondblclick = (event) => zoom(2, pointOf(event));
  canvas.onwheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? LINE_PIXELS : 1);
    zoom(2 ** (-pixels / (event.ctrlKey ? 60 : 240)), pointOf(event)); // a pinch comes with ctrlKey
  };
}

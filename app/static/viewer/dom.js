// Text enters the page only as text nodes, so no name or message can become markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Hides the node if there is nothing to say. Text that is the same stays selected. */
export function say(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

const builtFrom = new WeakMap();

/** Builds a node's children anew only if one of `inputs` has changed. */
export function fill(node, inputs, build) {
  const before = builtFrom.get(node);
  if (before?.length === inputs.length && inputs.every((input, at) => Object.is(input, before[at])))
    return;
  builtFrom.set(node, inputs);
  node.replaceChildren(...build().filter(Boolean));
}

/** Sets a field, unless someone is typing in it. */
export function setField(field, value) {
  if (document.activeElement !== field) field.value = value;
}

/** Clears a canvas, and gives a context that counts in CSS pixels and never blends elements. */
export function blankCanvas(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingEnabled = false;
  return context;
}

/** A frame that shows on any colour. */
export function outline(context, x, y, width, height, colour = "#fff") {
  for (const [strokeStyle, lineWidth] of [
    ["#000a", 4],
    [colour, 2],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.strokeRect(x - 1, y - 1, width + 2, height + 2);
  }
}

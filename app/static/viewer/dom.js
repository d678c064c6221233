// Text enters the page only as text nodes, so no name or message can become markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function svgElement(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const attribute of Object.entries(attributes)) made.setAttribute(...attribute);
  made.append(...children.filter(Boolean));
  return made;
}

/** Hides the node if there is nothing to say. Text that is the same stays selected. */
export function say(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

const builtFrom = new WeakMap();

/** Brings a node's children into line with those that `build` gives, if an input has changed. */
export function fill(node, inputs, build) {
  const before = builtFrom.get(node);
  if (before?.length === inputs.length && inputs.every((input, at) => Object.is(input, before[at])))
    return;
  builtFrom.set(node, inputs);
  patchChildren(node, element("div", {}, ...build()));
}

/** Nodes stay where they can: a new one would lose the focus, and a click that has begun. */
function patchChildren(node, model) {
  const [present, wanted] = [[...node.childNodes], [...model.childNodes]];
  wanted.forEach((child, at) => {
    if (!present[at]) node.append(child);
    else if (present[at].nodeName === child.nodeName) patch(present[at], child);
    else present[at].replaceWith(child);
  });
  for (const surplus of present.slice(wanted.length)) surplus.remove();
}

function patch(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames())
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes)
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  Object.assign(node, { onclick: model.onclick, oninput: model.oninput });
  patchChildren(node, model);
}

let typedIn = null;
addEventListener("input", ({ target }) => (typedIn = target), { capture: true });
for (const type of ["change", "focusout", "popstate"])
  addEventListener(type, () => (typedIn = null), { capture: true });

/** Sets a field, unless someone is typing in it. */
export function setField(field, value) {
  if (field !== typedIn && field.value !== String(value)) field.value = value;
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

// What the user has chosen. It lives in the URL's fragment, as text: #name=conv1&at=0,3,4,5
import { takeLinkedToken } from "../common/token.js";
import { redraw } from "./redraw.js";

const SETTLE_MS = 150; // browsers limit how often the URL may change
const OF_ONE_TENSOR = { at: "", rows: "", columns: "", zoom: "", low: "", high: "" };

let fields;
let writing;

export const state = new Proxy({}, { get: (_, key) => fields.get(key) ?? "" });

/** An empty value goes back to the default. */
export function change(changes) {
  fields = changed(changes);
  clearTimeout(writing);
  writing = setTimeout(write, SETTLE_MS);
  redraw();
}

/** Opens a tensor, as a new step in the browser's history. */
export function open(name, changes = {}) {
  write();
  fields = changed({ ...OF_ONE_TENSOR, name, ...changes });
  history.pushState(null, "", fragment(fields));
  redraw();
}

export const linkTo = (name) => fragment(new URLSearchParams({ name }));

/** A number from the URL or a field, if it is one. */
export function finite(text) {
  return text?.trim() && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

function changed(changes) {
  const all = Object.entries({ ...Object.fromEntries(fields), ...changes });
  return new URLSearchParams(all.filter(([, value]) => value !== ""));
}

function fragment(parameters) {
  return `#${parameters.toString().replaceAll("%2C", ",").replaceAll("%2F", "/")}`;
}

function write() {
  history.replaceState(null, "", fragment(fields));
}

function read() {
  clearTimeout(writing);
  takeLinkedToken();
  fields = new URLSearchParams(location.hash.slice(1));
  redraw();
}

addEventListener("hashchange", read);
read();

// What the user has chosen. It lives in the URL's fragment, as text: #name=conv1&at=0,3,4,5
import { takeLinkedToken } from "../common/token.js";
import { redraw } from "./redraw.js";

const SETTLE_MS = 150; // browsers limit how often the URL may change
const OF_ONE_TENSOR = ["name", "with", "at", "rows", "columns", "zoom", "low", "high"];

let fields;
let writing;
let knownHash;

export const state = new Proxy({}, { get: (_, key) => fields.get(key) ?? "" });

/** An empty value goes back to the default. */
export function change(changes) {
  fields = changed(changes);
  clearTimeout(writing);
  writing = setTimeout(write, SETTLE_MS);
  redraw();
}

/** Opens a tensor, or with no `name` a run, as a new step in the browser's history. */
export function open(changes) {
  write();
  fields = changed({ ...Object.fromEntries(OF_ONE_TENSOR.map((key) => [key, ""])), ...changes });
  history.pushState(null, "", fragment(fields));
  knownHash = location.hash;
  redraw();
}

/** The properties of a link that opens that. In this tab, `changes()` says what to open. */
export function linkTo(target, changes = () => target) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(changes());
  };
  return { href: fragment(withoutDefaults(target)), onclick };
}

/** A number from the URL or a field, if it is one. */
export function finite(text) {
  return text?.trim() && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

function changed(changes) {
  return withoutDefaults({ ...Object.fromEntries(fields), ...changes });
}

function withoutDefaults(all) {
  return new URLSearchParams(Object.entries(all).filter(([, value]) => value !== ""));
}

function fragment(parameters) {
  return `#${parameters.toString().replaceAll("%2C", ",").replaceAll("%2F", "/")}`;
}

function write() {
  if (location.hash !== knownHash) return; // the user has gone elsewhere, and `read` comes next
  history.replaceState(null, "", fragment(fields));
  knownHash = location.hash;
}

function read() {
  clearTimeout(writing);
  takeLinkedToken();
  knownHash = location.hash;
  fields = new URLSearchParams(location.hash.slice(1));
  redraw();
}

addEventListener("hashchange", read);
read();

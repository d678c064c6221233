// Every tensor's name, shape and state: listed once, and then kept up to date by the events.
import { redraw } from "../redraw.js";
import { listing } from "./api.js";
import { onChange, stream } from "./events.js";
import { outcome, Repeat } from "./repeat.js";
import { status } from "./status.js";

const REST_MS = 500;
const LEAST_LISTING_REST_MS = 2000;
const REST_MS_PER_TENSOR = 1; // so that an open page leaves the service free
const SHOW_EVERY_PAGES = 20;
const MOST_PREFIXES = 20;

/** `revision` rises when a tensor comes or goes or changes its state; a version changes in place. */
export const catalog = { tensors: new Map(), revision: 0, complete: false };

const heard = new Map(); // changes wait here, so that no listing under way undoes them
const unknown = new Set();
const maybeReordered = new Set(); // prefixes
let positions = 0;
let listAgainAt = 0;
let outagesCovered = null;
let countsChecked = null;

const updates = new Repeat(async (options) => {
  await outcome(update(options)); // `status` meets the same problem, and the page shows that
  return REST_MS;
});
onChange((change) => {
  heard.set(change.name, change);
  updates.wake();
});

export function listAgain() {
  catalog.complete = false;
  updates.wake();
}

/** Those whose names hold every word, in any case. */
export function matching(tensors, search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return tensors.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
}

async function update(options) {
  const changed = [...heard.values()].filter(apply);
  noteReloadedRuns(changed.map(({ name }) => name));
  heard.clear();
  if (!catalog.complete) return listAndRest([""], options);
  for (const prefix of prefixesOf([...unknown])) await list(prefix, options);
  unknown.clear();
  if (performance.now() < listAgainAt) return;
  if (mayHaveMissedSomething()) await listAndRest([""], options);
  else if (maybeReordered.size) await listAndRest(prefixesOf([...maybeReordered]), options);
}

async function listAndRest(prefixes, options) {
  // A change may fall between a listing and a stream that reaches this tab only after it.
  const outages = stream.live ? stream.outages : null;
  for (const prefix of prefixes) await list(prefix, options);
  if (prefixes.includes("")) {
    outagesCovered = outages;
    catalog.complete = true;
    unknown.clear();
  }
  maybeReordered.clear();
  const restMs = REST_MS_PER_TENSOR * catalog.tensors.size;
  listAgainAt = performance.now() + Math.max(restMs, LEAST_LISTING_REST_MS);
}

/** A run that is loaded again may have another order, which no event tells. */
function noteReloadedRuns(names) {
  const byRun = Map.groupBy(names, (name) => name.slice(0, name.indexOf("/") + 1));
  for (const [prefix, members] of byRun)
    if (prefix && members.length > 1) maybeReordered.add(prefix);
}

/** Gives whether the change is news. */
function apply({ name, id, version, deleted }) {
  const tensor = catalog.tensors.get(name);
  if (deleted) {
    if (!(tensor?.id <= id)) return false;
    catalog.tensors.delete(name);
    catalog.revision++;
  } else if (!tensor || tensor.id < id) {
    unknown.add(name);
  } else {
    if (tensor.id > id || tensor.version >= version) return false;
    if (tensor.state !== "ready") catalog.revision++;
    Object.assign(tensor, { version, state: "ready" });
  }
  return true;
}

/** No event tells of a tensor that is registered, torn or damaged, but the counts do. */
function mayHaveMissedSomething() {
  if (!stream.live || stream.outages !== outagesCovered) return true;
  if (status.counts === countsChecked) return false;
  countsChecked = status.counts;
  const counts = { ...status.counts };
  for (const { state } of catalog.tensors.values()) counts[state]--;
  return Object.values(counts).some(Boolean);
}

/** A few names are asked for one by one, and many by what they all start with. */
function prefixesOf(names) {
  if (names.length <= MOST_PREFIXES) return names;
  const shared = [...names[0]];
  for (const name of names) while (!name.startsWith(shared.join(""))) shared.pop();
  return [shared.join("")];
}

async function list(prefix, options) {
  const found = [];
  let pages = 0;
  for await (const page of listing(prefix, options)) {
    for (const { name, id, dtype, shape, version, state } of page)
      found.push({ name, id, dtype, shape, version, state });
    if (found.length > catalog.tensors.size && pages++ % SHOW_EVERY_PAGES === 0)
      replace(prefix, found);
  }
  replace(prefix, found);
}

/** The tensors that were found take the positions of those before them, in their own order. */
function replace(prefix, found) {
  const before = [...catalog.tensors.values()].filter(({ name }) => name.startsWith(prefix));
  const freed = Float64Array.from(before, ({ position }) => position).sort();
  for (const { name } of before) catalog.tensors.delete(name);
  found.forEach((tensor, at) => {
    tensor.position = freed[at] ?? positions++;
    catalog.tensors.set(tensor.name, tensor);
  });
  catalog.revision++;
  redraw();
}

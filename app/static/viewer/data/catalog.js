// Every tensor's name and shape, kept up to date.
import { redraw } from "../redraw.js";
import { request } from "./api.js";
import { repeat } from "./repeat.js";

const REST_MS = 2000;

/** `tensors` maps names to descriptors, and is a new Map after each change. */
export const catalog = { tensors: new Map(), complete: false, problem: null };

let latestRead = 0;

export async function readCatalog() {
  const thisRead = ++latestRead;
  const found = new Map();
  try {
    let after = "";
    while (after !== null) {
      const page = await (await request("v1/tensors", { after })).json();
      if (thisRead !== latestRead) return;
      for (const { name, id, dtype, shape, version } of page.tensors) {
        found.set(name, { name, id, dtype, shape, version });
      }
      after = page.next;
      if (!catalog.complete) catalog.tensors = new Map(found);
      redraw();
    }
    Object.assign(catalog, { tensors: found, complete: true, problem: null });
  } catch (problem) {
    catalog.problem = problem;
  }
  redraw();
}

export const followCatalog = () => repeat(readCatalog, REST_MS);

/** Those whose names hold every word, in any case. */
export function matching(tensors, search) {
  const words = search.toLowerCase().split(/\s+/);
  return [...tensors.values()].filter(({ name }) =>
    words.every((word) => name.toLowerCase().includes(word)),
  );
}

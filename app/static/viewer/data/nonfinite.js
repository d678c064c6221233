// Which tensors hold a NaN or an infinity. Only those that someone looks at are read.
import { requestJson, tensorPath } from "./api.js";
import { catalog } from "./catalog.js";
import { outcome, Repeat } from "./repeat.js";

const REST_MS = 250; // so a row that only scrolls by is seldom read
const FRESH_MS = 1000; // a tensor that keeps changing is read no more often
const MOST_AT_ONCE = 2000;

/** `revision` rises with each finding. */
export const findings = { revision: 0 };

const found = new Map();
let lookedAt = [];

export const lookAt = (tensors) => (lookedAt = tensors);

/** Takes the statistics of a whole tensor, with its name and id, whoever asked for them. */
export function noteStatistics({ name, id, version, nan, posinf, neginf, error }) {
  if (error) return;
  found.set(name, { id, version, nan, infinite: posinf + neginf, at: performance.now() });
  findings.revision++;
}

/** {nan, infinite, version} if the tensor held either when it was last read. */
export function nonfiniteIn({ name, id }) {
  const finding = found.get(name);
  return finding?.id === id && (finding.nan || finding.infinite) ? finding : undefined;
}

export function isUnread({ name, id, version, dtype, state }) {
  if (state !== "ready" || /^(u?int|bool)/.test(dtype)) return false;
  const finding = found.get(name);
  return !(finding?.id >= id && finding.version >= version);
}

new Repeat(async (options) => {
  const now = performance.now();
  const isDue = (tensor) => isUnread(tensor) && !(now - found.get(tensor.name)?.at < FRESH_MS);
  const due = lookedAt.filter(isDue);
  if (!due.length) return REST_MS;
  const [, problem] = await outcome(read(due, options()));
  // It stays unread, and waits behind the others.
  if (problem) found.set(due[0].name, { at: performance.now() });
  return 0;
});

async function read(due, options) {
  const [{ name, id }] = due;
  const prefix = widestPrefix(name, new Set(due));
  if (prefix) {
    const { tensors } = await requestJson("v1/stats", { prefix }, options);
    tensors.forEach(noteStatistics);
    if (tensors.some((tensor) => tensor.name === name && !tensor.error)) return;
  }
  const figures = await requestJson(tensorPath(name, "/stats"), { if_id: id }, options);
  noteStatistics({ ...figures, name, id });
}

/** The shortest start of a name under which all tensors are looked at, and most are due. */
function widestPrefix(name, due) {
  const wanted = new Set(lookedAt);
  let [prefix, under] = ["", [...catalog.tensors.values()]];
  for (const character of name) {
    prefix += character;
    under = under.filter((tensor) => tensor.name.startsWith(prefix));
    if (under.length < 2) break;
    if (under.length > MOST_AT_ONCE || !under.every((tensor) => wanted.has(tensor))) continue;
    if (2 * under.filter((tensor) => due.has(tensor)).length > under.length) return prefix;
  }
  return "";
}

// What the list holds: the groups and tensors that the search, the filter and the folds leave.
import { catalog, matching } from "../data/catalog.js";
import { groups } from "../data/groups.js";
import { findings, nonfiniteIn } from "../data/nonfinite.js";
import { state } from "../state.js";

const MOST_UNFOLDED = 40; // with more tensors than this, several groups start folded
const FILTERS = new Map([
  ["nonfinite", nonfiniteIn],
  ["torn", ({ state }) => state === "torn" || state === "damaged"],
  ["empty", ({ state }) => state === "empty"],
]);

const folds = new Map(); // the user's choices, by prefix
let foldChanges = 0;

export function setFolded(prefix, folded) {
  folds.set(prefix, folded);
  foldChanges++;
}

const searched = remembered(() => {
  const kept = groups(state.order).map((group) => ({
    group,
    tensors: state.search ? matching(group.tensors, state.search) : group.tensors,
  }));
  return { kept, candidates: kept.flatMap(({ tensors }) => tensors) };
});

const arranged = remembered(({ kept, candidates }) => {
  const filter = FILTERS.get(state.only);
  const narrowed = Boolean(filter || state.search);
  const startFolded = !narrowed && kept.length > 1 && catalog.tensors.size > MOST_UNFOLDED;
  const [items, passed] = [[], []];
  for (const { group, tensors } of kept) {
    const left = filter ? tensors.filter(filter) : tensors;
    const { prefix } = group;
    const folded = Boolean(prefix) && (folds.get(prefix) ?? startFolded);
    const head = prefix && { prefix, folded, count: left.length, total: group.tensors.length };
    if (head && left.length) items.push({ head });
    for (const tensor of left) {
      passed.push({ head, tensor });
      if (!folded) items.push(passed.at(-1));
    }
  }
  return { items, passed, candidates };
});

/**
 * `items` are the rows, as {head} or {head, tensor}. `passed` also has the tensors of folded groups,
 * and `candidates` are the tensors before the filter.
 */
export function listed() {
  const found = searched(catalog.revision, state.order, state.search);
  return arranged(found, state.only, foldChanges, state.only === "nonfinite" && findings.revision);
}

/** `compute` runs again only when the inputs differ. */
function remembered(compute) {
  let last = {};
  return (...inputs) => {
    if (!last.inputs?.every((input, at) => input === inputs[at]))
      last = { inputs, result: compute(...inputs) };
    return last.result;
  };
}

export function unfoldAll() {
  folds.clear();
  foldChanges++;
}

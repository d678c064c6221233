// The catalog, sorted and grouped by prefix.
import { catalog } from "./catalog.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  "": (a, b) => a.position - b.position,
  name: (a, b) => byName(a.name, b.name),
};

let last = {};

/** A list of {prefix, tensors}. A tensor that shares no prefix is alone, under the prefix "". */
export function groups(order) {
  if (last.revision !== catalog.revision || last.order !== order) {
    const sorted = [...catalog.tensors.values()].sort(ORDERS[order === "name" ? order : ""]);
    last = { revision: catalog.revision, order, groups: split("", sorted).flatMap(innermost) };
  }
  return last.groups;
}

/** By the segment that follows `prefix`. */
function split(prefix, tensors) {
  const upToSlash = ({ name }) => name.slice(0, name.indexOf("/", prefix.length) + 1) || name;
  return [...Map.groupBy(tensors, upToSlash)].map(([start, members]) => ({
    prefix: members.length > 1 ? start : "",
    tensors: members,
  }));
}

/** runs/a/ and runs/b/ are two runs; but a layer's name may hold slashes too, as ONNX's do. */
function innermost(group) {
  if (!group.prefix) return [group];
  const inner = split(group.prefix, group.tensors);
  const isRun = ({ prefix }) => prefix && !/^(outputs)?\/$/.test(prefix.slice(group.prefix.length));
  return inner.every(isRun) ? inner.flatMap(innermost) : [group];
}

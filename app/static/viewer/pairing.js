// Two runs side by side: the rules of their comparison, and each tensor's twin.
import { state } from "./state.js";

export const NO_RUNS = { prefix: "", against: "", match: "", common: "" };

export const comparingRuns = () => Boolean(state.against || state.match);

/** What a link to a pair must hold, for the comparison to go on there. */
export function runsInState() {
  const keys = [...Object.keys(NO_RUNS), "min_snr", "rtol", "atol"];
  return Object.fromEntries(keys.map((key) => [key, state[key]]));
}

/** The service chooses those that are not given. */
export function tolerances() {
  if (state.min_snr) return { min_snr: state.min_snr };
  return { rtol: state.rtol || undefined, atol: state.atol || undefined };
}

export function runComparison(run) {
  const pairing =
    state.match === "values" ? { match: "values" } : { common: Boolean(state.common) || undefined };
  return run.comparison({ ...pairing, ...tolerances() });
}

/** If one prefix continues the other, the tensors under it are its alone. */
export function isCompared(name) {
  const { prefix, against } = state;
  const theirs = against.length > prefix.length && name.startsWith(against);
  return comparingRuns() && name.startsWith(prefix) && !theirs;
}

/** What the open tensor is compared with: {name}; or, with no name, perhaps the reason. */
export function twin(run) {
  const { name, prefix, against } = state;
  if (state.with || !isCompared(name)) return { name: state.with };
  if (state.match !== "values" || !run) return { name: against + name.slice(prefix.length) };
  const result = runComparison(run);
  const pairs = (result.answer ?? result.earlier)?.pairs;
  const waiting = result.problem?.message ?? "Pairing the layers…";
  return {
    name: pairs?.find((pair) => pair.name === name)?.with ?? "",
    reason: pairs ? noTwin() : waiting,
  };
}

export const noTwin = () => `This layer has no twin${state.against && ` under ${state.against}`}.`;

/** If int8/stem is compared with float/stem, then the run int8/ is compared with float/. */
export function runsOfOpenPair() {
  if (!state.with || comparingRuns()) return {};
  const [ours, theirs] = [state.name, state.with];
  let shared = 0;
  while (shared < ours.length && ours.at(-1 - shared) === theirs.at(-1 - shared)) shared++;
  const ending = ours.slice(ours.length - shared);
  const whole = ending === ours || ending === theirs;
  const layer = whole ? ending : ending.slice(ending.indexOf("/") + 1);
  const [prefix, against] = [ours, theirs].map((name) => name.slice(0, name.length - layer.length));
  return { prefix, against, match: "names" };
}

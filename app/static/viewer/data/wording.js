// The service's problems in the page's words. core/hints.py describes the terms of a hint.

const TERM = /\{(\w+)(?:=[^}]*)?\}/g;
const CONTROLS = {
  cast: "“Convert”",
  quantize: "“Quantize”",
  replace: "“Register anew”",
  prune: "“Delete the rest”",
  layout: "the layout",
  dtype: "“The file holds”",
  scale: "a scale",
  common: "“Common names only”",
  match: "“Pair by values”",
  list_tensors: "the list",
};
const PARAMETERS = { vmin: "the scale's low end", vmax: "its high end" };

/** Advice that cannot be followed on this page is left out. */
export function worded({ detail, cause = detail, hint }) {
  const told = cause.replace(/\b(vmin|vmax)=/g, (_, name) => `${PARAMETERS[name]} `);
  const usable = hint && [...hint.matchAll(TERM)].every(([, name]) => wordsFor(name));
  if (!usable) return told;
  const advice = hint.replace(TERM, (_, name) => wordsFor(name)).replace(/\badd “/g, "tick “");
  return `${told}; ${advice}`;
}

function wordsFor(name) {
  const isLimit = name.startsWith("max_") || name === "capacity";
  return isLimit ? `the service's --${name.replaceAll("_", "-")}` : CONTROLS[name];
}

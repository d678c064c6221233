// What every card shows: the version that it was drawn from, or why it shows nothing.
import { $, say } from "../dom.js";

const OUT_OF_DATE = "out of date";

/** Gives false if the card is to keep what it shows, until the new tensor's answer is here. */
export function showStatus(card, { subject, tensor, other }, { answer, problem, late, replaced }) {
  if (replaced) return markReplaced(card);
  const behind =
    answer &&
    (subject.superseded ||
      answer.version !== tensor.version ||
      answer.otherVersions?.some((version) => version !== other.version));
  const text = answer && versionText(answer) + (behind && late ? `, ${OUT_OF_DATE}` : "");
  show(card, text, behind, { answer, problem });
  return true;
}

/** A run has no one version. */
export function showRunStatus(card, result) {
  const behind = result.answer && result.behind;
  show(card, behind && (result.late ? OUT_OF_DATE : "updating…"), behind, result);
}

export function markReplaced(card) {
  const tag = $(".version", card);
  say(tag, OUT_OF_DATE);
  tag.classList.add("differs");
  return false;
}

function show(card, text, behind, { answer, problem }) {
  const tag = $(".version", card);
  say(tag, text);
  tag.classList.toggle("differs", Boolean(behind));
  say($(".problem", card), problem?.message);
  card.ariaBusy = String(!answer && !problem);
}

/** If the other tensor was written meanwhile, its version is known only to lie in a span. */
export function versionText({ version, otherVersions }) {
  return otherVersions
    ? `v${version} against v${[...new Set(otherVersions)].join("–")}`
    : `v${version}`;
}

export const shrinkText = ({ shrink, rowShrink }) =>
  shrink > 1 ? `extremes of ${rowShrink}×${shrink} blocks` : "";

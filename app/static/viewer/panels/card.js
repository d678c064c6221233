// What every card shows: the version that it was drawn from, or why it shows nothing.
import { $, say } from "../dom.js";

export function showStatus(card, { tensor, other }, { answer, problem }) {
  const tag = $(".version", card);
  const behind =
    answer &&
    (answer.version !== tensor.version ||
      answer.otherVersions?.some((version) => version !== other.version));
  say(tag, answer && versionText(answer));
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

export const shrinkText = ({ shrink }) =>
  shrink > 1 ? `extremes of ${shrink}×${shrink} blocks` : "";

// A run's name, and the run that it is compared with.
import { groups } from "../data/groups.js";
import { $, element, fill, say, setField } from "../dom.js";
import { NO_RUNS } from "../pairing.js";
import { redraw } from "../redraw.js";
import { open, state } from "../state.js";

const MOST_CANDIDATES = 40;
const USUAL_MIN_SNR = 40; // by the rule for elements, even a correct export differs in every layer

const field = $("#against");

export function drawRunHeading({ prefix, against }) {
  fill($("#run-name"), [prefix, against], () => [
    prefix,
    against && element("span", { className: "calm" }, " against "),
    against,
  ]);
  const order = "in the order of loading";
  say($("#run-facts"), against ? `${against} is the expected side` : `Every layer, ${order}`);
  setField(field, against);
  if (document.activeElement === field) {
    const all = groups(state.order);
    fill($("#run-candidates"), [all, prefix, field.value], () =>
      all
        .filter((group) => group.prefix && group.prefix !== prefix)
        .filter((group) => group.prefix.includes(field.value))
        .slice(0, MOST_CANDIDATES)
        .map((group) => element("option", { value: group.prefix })),
    );
  }
}

function compareWith(against) {
  const { prefix, rtol, atol, min_snr } = state;
  if (against === state.against) return;
  if (!against) return open({ ...NO_RUNS, prefix });
  open({ against, min_snr: min_snr || rtol || atol ? min_snr : USUAL_MIN_SNR });
}

field.onfocus = redraw;
field.oninput = () => (field.value ? redraw() : compareWith(""));
field.onchange = () => compareWith(field.value);

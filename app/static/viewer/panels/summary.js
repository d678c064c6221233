// The strips of figures. One that has a place is a button, which takes the cursor there.
import { statistics } from "../data/questions.js";
import { $, element, fill, setField } from "../dom.js";
import { change, state } from "../state.js";
import { counted, exact, percent, rounded, toValue } from "../values.js";
import { showStatus } from "./card.js";
import { jumpTo } from "./heat-map.js";

const tolerances = [$("#rtol"), $("#atol")];
for (const field of tolerances) field.onchange = () => change({ [field.id]: field.value.trim() });

export function drawSummary(scene) {
  const of = scene.tensor.dtype.startsWith("complex") ? " |z|" : "";
  drawStrip($("#summary"), scene, statistics(scene), (found) => [
    figure("elements", counted(found.count)),
    measure(`min${of}`, found.min, { place: found.argmin, action: "Go to the minimum" }),
    measure(`max${of}`, found.max, { place: found.argmax, action: "Go to the maximum" }),
    measure(`mean${of}`, found.mean),
    measure(`std${of}`, found.std),
    figure("zeros", percent(found.zeros, found.count), { whole: counted(found.zeros) }),
    ...[
      ["NaN", "nan"],
      ["+∞", "posinf"],
      ["−∞", "neginf"],
    ].map(([label, key]) =>
      figure(label, counted(found[key]), {
        place: found[`first_${key}`],
        action: `Go to the first ${label}`,
        tone: found[key] ? "bad" : "calm",
      }),
    ),
  ]);
}

export function drawComparison(scene) {
  const card = $("#comparison");
  card.hidden = !scene.subject.otherName;
  for (const field of tolerances) setField(field, state[field.id]);
  drawStrip(card, scene, scene.verdict, (found) => [
    figure(`against ${scene.other.name}`, found.close ? "close" : "differs", {
      tone: found.close ? "good" : "bad",
    }),
    figure("mismatches", percent(found.mismatches, found.count), {
      whole: counted(found.mismatches),
    }),
    measure("max error", found.max_abs_error, {
      place: found.worst.index,
      action: "Go to the largest error",
    }),
    measure("max relative", found.max_rel_error),
    measure("atol needed", found.atol_needed),
    measure("cosine", found.cosine, { digits: 6 }),
    measure("SNR, dB", found.snr_db),
  ]);
}

function drawStrip(card, scene, result, figures) {
  showStatus(card, scene, result);
  fill($(".figures", card), [result.answer], () => (result.answer ? figures(result.answer) : []));
}

function measure(label, spelled, { digits = 5, ...options } = {}) {
  if (spelled === null) return figure(label, "none", { tone: "calm" });
  const value = toValue(spelled);
  return figure(label, rounded(value, digits), { ...options, whole: exact(value) });
}

function figure(label, text, { whole = text, place, action, tone = "" } = {}) {
  const parts = [
    element("span", { className: "note" }, label),
    element("strong", { className: tone }, text),
  ];
  if (!place) return element("div", { title: whole }, ...parts);
  return element(
    "button",
    { title: `${action}: ${whole}`, onclick: () => jumpTo(place) },
    ...parts,
  );
}

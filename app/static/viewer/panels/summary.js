// The strips of figures. One that has a place is a button, which takes the cursor there.
import { statistics } from "../data/questions.js";
import { $, fill, say } from "../dom.js";
import { noTwin } from "../pairing.js";
import { state } from "../state.js";
import { counted, percent } from "../values.js";
import { showStatus } from "./card.js";
import { figure, measure } from "./figures.js";
import { jumpTo } from "./heat-map.js";
import { drawTolerances } from "./tolerances.js";

const jump = (place, action) => ({ onclick: place && (() => jumpTo(place)), action });

export function drawSummary(scene) {
  const of = scene.tensor.dtype.startsWith("complex") ? " |z|" : "";
  drawStrip($("#summary"), scene, statistics(scene), (found) => [
    figure("elements", counted(found.count)),
    measure(`min${of}`, found.min, jump(found.argmin, "Go to the minimum")),
    measure(`max${of}`, found.max, jump(found.argmax, "Go to the maximum")),
    measure(`mean${of}`, found.mean),
    measure(`std${of}`, found.std),
    figure("zeros", percent(found.zeros, found.count), { whole: counted(found.zeros) }),
    ...[
      ["NaN", "nan"],
      ["+∞", "posinf"],
      ["−∞", "neginf"],
    ].map(([label, key]) =>
      figure(label, counted(found[key]), {
        ...jump(found[`first_${key}`], `Go to the first ${label}`),
        tone: found[key] ? "bad" : "calm",
      }),
    ),
  ]);
}

export function drawComparison(scene, whyNoTwin) {
  const card = $("#comparison");
  card.hidden = !scene.subject.otherName && !whyNoTwin;
  const lacksTwin = !state.with && scene.verdict.problem?.code === "not_found";
  const message = lacksTwin ? noTwin() : whyNoTwin;
  const result = message && !scene.other ? { problem: { message } } : scene.verdict;
  drawTolerances();
  say($(".warning", card), scene.compared && lackOfScale(scene));
  drawStrip(card, scene, result, (found) => [
    figure(`against ${scene.other.name}`, found.close ? "close" : "differs", {
      tone: found.close ? "good" : "bad",
    }),
    // By SNR, only unmatched non-finite values and unequal integers count as mismatches.
    (!state.min_snr || found.mismatches) &&
      figure("mismatches", percent(found.mismatches, found.count), {
        whole: counted(found.mismatches),
      }),
    measure("max error", found.max_abs_error, jump(found.worst.index, "Go to the largest error")),
    measure("max relative", found.max_rel_error),
    measure("atol needed", found.atol_needed),
    measure("cosine", found.cosine, { digits: 6 }),
    measure("SNR, dB", found.snr_db),
  ]);
}

/** Quantized bytes that came without their scale differ everywhere from the floats they stand for. */
function lackOfScale({ tensor, other, verdict }) {
  const bare = [tensor, other].find((side) => /^u?int8$/.test(side.dtype) && !side.quantization);
  const hasFloats = [tensor, other].some((side) => side.dtype.includes("float"));
  if (!bare || !hasFloats || verdict.answer.close) return "";
  return `${bare.name} has no scale. If it is quantized, drop its .npy file here and give the scale.`;
}

function drawStrip(card, scene, result, figures) {
  if (!showStatus(card, scene, result)) return;
  fill($(".figures", card), [result.answer], () => (result.answer ? figures(result.answer) : []));
}

// Everything that one frame is drawn from: the user's choices, applied to the tensor as it is now.
import { colours } from "./data/colours.js";
import { comparison } from "./data/questions.js";
import { tolerances } from "./pairing.js";
import { Plane } from "./plane.js";
import { finite, state } from "./state.js";

export function sceneOf(subject) {
  const { tensor, other } = subject;
  const verdict = other ? comparison(subject, tolerances()) : { problem: subject.otherProblem };
  // Regions of two tensors may fit where the wholes do not: only a comparison shows that they pair.
  const compared = Boolean(verdict.answer);
  const showsError = compared && state.show !== "values";
  const plane = new Plane(tensor, compared ? other : null, state);
  const dequantize = Boolean(tensor.quantization) && (compared || !state.stored);
  const usualColormap = showsError ? "magma" : "viridis";
  return {
    subject,
    tensor,
    other,
    plane,
    verdict,
    compared,
    showsError,
    dequantize,
    /** Pictures wait for the comparison, so that values are not taken for errors. */
    undecided: Boolean(other) && !verdict.answer && !verdict.problem,
    colormap: Object.hasOwn(colours.scales, state.colormap) ? state.colormap : usualColormap,
    range: [finite(state.low) ?? (showsError ? 0 : undefined), finite(state.high)],
    percentile: finite(state.percentile),
    /** Answers with the same meaning say the same of a cell, if they are of the same version. */
    meaning: `${tensor.id} ${plane.key} ${dequantize} ${compared} ${showsError}`,
  };
}

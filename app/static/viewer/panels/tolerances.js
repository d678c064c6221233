// The fields that say what counts as close. A least SNR takes the place of rtol and atol.
import { setField } from "../dom.js";
import { change, finite, state } from "../state.js";

const fields = [...document.querySelectorAll(".tolerances input")];

export function drawTolerances() {
  for (const field of fields) setField(field, state[field.name]);
}

for (const field of fields) {
  field.oninput = () => field.setCustomValidity("");
  field.onchange = () => {
    const text = field.value.trim();
    const isSnr = field.name === "min_snr";
    if (text && !(finite(text) >= (isSnr ? -Infinity : 0))) {
      field.setCustomValidity(isSnr ? "Type a number of decibels." : "Type a number, 0 or more.");
      return field.reportValidity();
    }
    change({ ...(isSnr ? { rtol: "", atol: "" } : { min_snr: "" }), [field.name]: text });
  };
}

import { savedToken, saveToken } from "../../shared/token.js";
import { $ } from "../dom.js";

const dialog = $("#token-dialog");
const form = $("form", dialog);
let closed = null;

/** Resolves when there may be a new token. All requests that wait share one dialog. */
export function askForToken(refused) {
  closed ??= new Promise((resolve) => {
    $(".problem", dialog).hidden = !refused;
    form.reset();
    dialog.showModal();
    dialog.onclose = () => {
      closed = null;
      resolve();
    };
  });
  return closed;
}

form.onsubmit = (event) => {
  event.preventDefault();
  saveToken(form.elements.token.value);
  dialog.close();
};
addEventListener("hashchange", () => savedToken() && dialog.close());

// Asks for the token. The page then starts anew, from the state in its URL.
import { savedToken, saveToken, takeLinkedToken } from "../../common/token.js";
import { $ } from "../dom.js";

const dialog = $("#token-dialog");
const form = $("form", dialog);

/** The service's refusal says whether it made the token itself. */
export function askForToken(refusal) {
  if (dialog.open) return;
  $("#token-made").hidden = !refusal.includes("made its own");
  $("#token-given").hidden = !$("#token-made").hidden;
  $(".problem", dialog).hidden = !savedToken();
  dialog.showModal();
}

form.onsubmit = (event) => {
  event.preventDefault();
  saveToken(form.elements.token.value);
  location.reload();
};
addEventListener("hashchange", () => {
  if (!dialog.open) return;
  takeLinkedToken();
  location.reload();
});

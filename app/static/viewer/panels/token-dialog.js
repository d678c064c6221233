// Asks for the token. The page then starts anew, from the state in its URL.
import { saveToken, takeLinkedToken } from "../../common/token.js";
import { $ } from "../dom.js";

const dialog = $("#token-dialog");
const form = $("form", dialog);

export function askForToken(refused) {
  if (dialog.open) return;
  $(".problem", dialog).hidden = !refused;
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

// The token lasts as long as the browser's tab, and Swagger UI and the viewer share it.
const KEY = "tensorside-token";
const PASTED_WITH = /^[\s“”‘’„«»]+|[\s“”‘’„«»]+$/g; // chats and word processors add these

export const savedToken = () => sessionStorage.getItem(KEY);
export const saveToken = (token) => sessionStorage.setItem(KEY, token.replace(PASTED_WITH, ""));
export const forgetToken = () => sessionStorage.removeItem(KEY);

/** Moves a `token=…` out of the URL's fragment, which a browser never sends, and saves it. */
export function takeLinkedToken() {
  const parts = location.hash.slice(1).split("&");
  const linked = parts.find((part) => part.startsWith("token="));
  if (!linked) return;
  // A + in a pasted token is a +, though a form would read it as a space.
  saveToken(new URLSearchParams(linked.replaceAll("+", "%2B")).get("token"));
  const url = new URL(location);
  url.hash = parts.filter((part) => part !== linked).join("&");
  history.replaceState(null, "", url);
}

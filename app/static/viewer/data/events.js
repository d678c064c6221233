// Writes and deletes, as they happen.
import { savedToken } from "../../common/token.js";
import "../state.js"; // takes the token out of the URL

export const stream = { live: false, outages: 0 };

// Tabs share the worker if they give it the same name, and so only if they have the same token.
const { port } = new SharedWorker(new URL("event-stream.js", import.meta.url), {
  type: "module",
  name: savedToken() ?? "",
});
port.addEventListener("message", ({ data }) => Object.assign(stream, data.stream));
port.start();

/** Calls `listener({name, id, version, deleted})` for each change, until the signal. */
export function onChange(listener, signal) {
  port.addEventListener("message", ({ data }) => data.changes.forEach(listener), { signal });
}

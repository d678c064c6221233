// Requests. A refusal is thrown as an Error, in the page's words and with the service's `code`.
import { parseExact } from "../../common/exact-json.js";
import { savedToken } from "../../common/token.js";
import { askForToken } from "../panels/token-dialog.js";
import { worded } from "./wording.js";

export const tensorPath = (name, tail = "") => `v1/tensors/${encodeURIComponent(name)}${tail}`;

/** Parameters that are undefined are left out. */
export async function request(path, parameters, options = {}) {
  const init = { ...options, headers: authorization(), cache: "no-store" };
  const reply = await fetch(address(path, parameters), init).catch(() => {
    options.signal?.throwIfAborted();
    throw new Error("The service does not answer.");
  });
  return accepted(reply);
}

export async function requestJson(path, parameters, options) {
  return parseExact(await (await request(path, parameters, options)).text());
}

export async function describe(name, options, id) {
  return (await request(tensorPath(name), { if_id: id }, options)).json();
}

/** The descriptors under a prefix, a page at a time, in the order of loading. */
export async function* listing(prefix, optionsOfPage) {
  for (let after = ""; after !== null;) {
    const reply = await request("v1/tensors", { prefix, order: "loaded", after }, optionsOfPage());
    const page = await reply.json();
    yield page.tensors;
    after = page.next;
  }
}

/** Sends a file, and gives the JSON answer. `fetch` could not tell how far it has come. */
export async function upload(method, path, parameters, { body, headers, signal, onprogress }) {
  const sending = new XMLHttpRequest();
  sending.open(method, address(path, parameters));
  for (const header of Object.entries({ ...authorization(), ...headers }))
    sending.setRequestHeader(...header);
  signal?.throwIfAborted();
  signal?.addEventListener("abort", () => sending.abort());
  await new Promise((resolve, reject) => {
    sending.upload.onprogress = onprogress;
    sending.onload = resolve;
    sending.onabort = () => reject(signal.reason);
    sending.onerror = () => reject(new Error("The upload was cut off."));
    sending.send(body);
  });
  const { response, status, statusText } = sending;
  const type = { "content-type": sending.getResponseHeader("content-type") };
  return (await accepted(new Response(response, { status, statusText, headers: type }))).json();
}

function address(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  return `${path}?${new URLSearchParams(given)}`;
}

function authorization() {
  const token = savedToken();
  // A header cannot hold every character. The service then asks for the token anew.
  return token && /^[ -~]+$/.test(token) ? { Authorization: `Bearer ${token}` } : {};
}

async function accepted(reply) {
  if (reply.ok) return reply;
  if (reply.headers.get("content-type") !== "application/problem+json") {
    throw new Error(
      `Something in front of the service answered ${reply.status} ${reply.statusText}.`,
    );
  }
  const problem = await reply.json();
  if (reply.status === 401) askForToken(problem.detail);
  const message = reply.status === 401 ? "The service needs its token." : worded(problem);
  throw Object.assign(new Error(message), { code: problem.code, status: reply.status });
}

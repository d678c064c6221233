// Requests. A refusal is thrown as an Error, in the service's own words.
import { parseExact } from "../../common/exact-json.js";
import { savedToken } from "../../common/token.js";
import { askForToken } from "../panels/token-dialog.js";

export const tensorPath = (name, tail = "") => `v1/tensors/${encodeURIComponent(name)}${tail}`;

/** Parameters that are undefined are left out. */
export async function request(path, parameters = {}, options = {}) {
  const query = new URLSearchParams(
    Object.entries(parameters).filter(([, value]) => value !== undefined),
  );
  const token = savedToken();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(`${path}?${query}`, { ...options, headers, cache: "no-store" }).catch(
    () => {
      throw new Error("The service does not answer.");
    },
  );
  if (reply.status === 401) askForToken(Boolean(token));
  if (!reply.ok) throw await problemOf(reply);
  return reply;
}

export async function requestJson(path, parameters, options) {
  return parseExact(await (await request(path, parameters, options)).text());
}

export async function describe(name, options) {
  return (await request(tensorPath(name), {}, options)).json();
}

async function problemOf(reply) {
  if (reply.headers.get("content-type") !== "application/problem+json") {
    return new Error(
      `Something in front of the service answered ${reply.status} ${reply.statusText}.`,
    );
  }
  return new Error((await reply.json()).detail);
}

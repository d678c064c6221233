// What this tab's token may do, and how many tensors are in each state.
import { request } from "./api.js";
import { outcome, Repeat } from "./repeat.js";

const REST_MS = 2000;

export const status = { mayWrite: undefined, counts: null, problem: null };

new Repeat(async (options) => {
  const [found, problem] = await outcome(
    request("v1/status", {}, options()).then((reply) => reply.json()),
  );
  status.problem = problem;
  if (found) Object.assign(status, { mayWrite: found.access === "write", counts: found.tensors });
  return REST_MS;
});

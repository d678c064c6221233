// The tensors under a prefix, and under the one it is compared with: notices when they change.
import { redraw } from "../redraw.js";
import { listing, requestJson } from "./api.js";
import { onChange } from "./events.js";
import { noteStatistics } from "./nonfinite.js";
import { CHECK_TIMEOUT_MS, outcome, Repeat } from "./repeat.js";
import { Slot } from "./slot.js";

const CHECK_MS = 2000;
const CHECK_MS_PER_TENSOR = 1;
const IDLE_MS = 250;
const BINS = 32;

const stampOf = ({ id, version, state }) => `${id} ${version} ${state}`;

export class Run {
  problem = null;
  #stamps = null; // by name
  #revision = 0;
  #wanted = true; // since the last check: a run that nobody looks at is not listed
  #stop = new AbortController();
  #slot = new Slot(this.#stop.signal);
  #checks;

  constructor(prefix, against) {
    this.prefix = prefix;
    this.against = against;
    this.prefixes = against ? [prefix, against] : [prefix];
    this.#checks = new Repeat(
      (options) => this.#check(options),
      this.#stop.signal,
      CHECK_TIMEOUT_MS,
    );
    onChange((change) => this.#hear(change), this.#stop.signal);
  }

  close() {
    this.#stop.abort();
  }

  get overdue() {
    return this.#checks.overdue;
  }

  /** As `Slot.want` gives them. */
  statistics() {
    const parameters = { prefix: this.prefix, bins: BINS, dequantize: true };
    return this.#want(parameters, async (options) => {
      const answer = await requestJson("v1/stats", parameters, options);
      answer.tensors.forEach(noteStatistics);
      return answer;
    });
  }

  comparison(rules) {
    const parameters = { prefix: this.prefix, with: this.against, ...rules };
    return this.#want(parameters, (options) =>
      requestJson("v1/compare", parameters, { ...options, method: "POST" }),
    );
  }

  #want(parameters, ask) {
    this.#wanted = true;
    if (!this.#stamps) return {};
    return this.#slot.want({ key: JSON.stringify(parameters), version: this.#revision }, ask);
  }

  #hear(change) {
    if (!this.#stamps || !this.prefixes.some((prefix) => change.name.startsWith(prefix))) return;
    const stamp = change.deleted ? undefined : stampOf({ ...change, state: "ready" });
    if (this.#stamps.get(change.name) === stamp) return;
    if (stamp) this.#stamps.set(change.name, stamp);
    else this.#stamps.delete(change.name);
    this.#revision++;
    redraw();
  }

  async #check(options) {
    if (!this.#wanted && !this.problem) return IDLE_MS;
    const [stamps, problem] = await outcome(this.#list(options));
    this.problem = problem;
    this.#wanted = false;
    if (!stamps) return CHECK_MS;
    const differs = ([name, stamp]) => this.#stamps.get(name) !== stamp;
    if (this.#stamps?.size !== stamps.size || [...stamps].some(differs)) this.#revision++;
    this.#stamps = stamps;
    return CHECK_MS + CHECK_MS_PER_TENSOR * stamps.size;
  }

  async #list(options) {
    const stamps = new Map();
    for (const prefix of this.prefixes) {
      for await (const page of listing(prefix, options))
        for (const tensor of page) stamps.set(tensor.name, stampOf(tensor));
    }
    return stamps;
  }
}

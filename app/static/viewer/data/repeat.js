import { clamp } from "../plane.js";
import { redraw } from "../redraw.js";

const USUAL_TIMEOUT_MS = 20_000;
const MOST_TIMEOUT_FACTOR = 15; // times the least

/** For the checks that say whether what is shown is current. */
export const CHECK_TIMEOUT_MS = 2000;

/** Runs `work` now, and again after each rest. Like all drawing, that stops in a hidden tab. */
export class Repeat {
  /** From when a request was given up as hung, until the work is next done. */
  overdue = false;
  #leastTimeoutMs;
  #timeoutMs;
  #woken;

  /** `work(options)` gives the rest in ms. `options()` gives those of its next request. */
  constructor(work, signal = new AbortController().signal, timeoutMs = USUAL_TIMEOUT_MS) {
    this.#timeoutMs = this.#leastTimeoutMs = timeoutMs;
    this.#run(work, signal);
  }

  /** Ends the rest; or the next one, if the work is under way. */
  wake() {
    this.#woken.resolve();
  }

  async #run(work, signal) {
    const options = () => ({
      signal: AbortSignal.any([signal, AbortSignal.timeout(this.#timeoutMs)]),
    });
    while (!signal.aborted) {
      const { resolve, promise } = (this.#woken = Promise.withResolvers());
      const started = performance.now();
      try {
        setTimeout(resolve, await work(options));
        this.#adjustTimeout(2 * (performance.now() - started));
        this.overdue = false;
      } catch (error) {
        if (!wasGivenUp(error)) reportError(error);
        // The service may be slow rather than the request lost, so the next try gets longer.
        this.#adjustTimeout(2 * this.#timeoutMs);
        this.overdue = true;
        resolve();
      }
      redraw();
      await promise;
      await new Promise(requestAnimationFrame);
    }
  }

  #adjustTimeout(ms) {
    const least = this.#leastTimeoutMs;
    this.#timeoutMs = Math.ceil(clamp(ms, least, MOST_TIMEOUT_FACTOR * least));
  }
}

const wasGivenUp = (error) => ["TimeoutError", "AbortError"].includes(error.name);

/** Gives [result, null] or [null, problem]. A request that was given up is left to `Repeat`. */
export async function outcome(promise) {
  try {
    return [await promise, null];
  } catch (problem) {
    if (wasGivenUp(problem)) throw problem;
    return [null, problem];
  }
}

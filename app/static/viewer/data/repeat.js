import { clamp } from "../plane.js";
import { redraw } from "../redraw.js";

const USUAL_PATIENCE_MS = 20_000;
const MOST_PATIENCE = 15; // times the least

/** For the checks that say whether what is shown is current. */
export const CHECK_PATIENCE_MS = 2000;

/** Runs `work` now, and again after each rest. Like all drawing, that stops in a hidden tab. */
export class Repeat {
  /** From when a request was given up as hung, until the work is next done. */
  overdue = false;
  #leastPatienceMs;
  #patienceMs;
  #woken;

  /** `work(options)` gives the rest in ms. `options()` gives those of its next request. */
  constructor(work, signal = new AbortController().signal, patienceMs = USUAL_PATIENCE_MS) {
    this.#patienceMs = this.#leastPatienceMs = patienceMs;
    this.#run(work, signal);
  }

  /** Ends the rest; or the next one, if the work is under way. */
  wake() {
    this.#woken.resolve();
  }

  async #run(work, signal) {
    const options = () => ({
      signal: AbortSignal.any([signal, AbortSignal.timeout(this.#patienceMs)]),
    });
    while (!signal.aborted) {
      const { resolve, promise } = (this.#woken = Promise.withResolvers());
      const started = performance.now();
      try {
        setTimeout(resolve, await work(options));
        this.#setPatience(2 * (performance.now() - started));
        this.overdue = false;
      } catch (error) {
        if (!wasGivenUp(error)) reportError(error);
        // The service may be slow rather than the request lost, so the next try gets longer.
        this.#setPatience(2 * this.#patienceMs);
        this.overdue = true;
        resolve();
      }
      redraw();
      await promise;
      await new Promise(requestAnimationFrame);
    }
  }

  #setPatience(ms) {
    const least = this.#leastPatienceMs;
    this.#patienceMs = Math.ceil(clamp(ms, least, MOST_PATIENCE * least));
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

import { redraw } from "../redraw.js";

/** Work that is slow is repeated less often, so that an open page leaves the service free. */
const REST_PER_WORK = 10;

/** Runs `work` now, and again after each rest. Like all drawing, that stops in a hidden tab. */
export async function repeat(work, leastRestMs, signal) {
  while (!signal?.aborted) {
    const started = performance.now();
    await work();
    redraw();
    const rest = Math.max(
      leastRestMs,
      Math.min(30_000, REST_PER_WORK * (performance.now() - started)),
    );
    await new Promise((resume) => setTimeout(() => requestAnimationFrame(resume), rest));
  }
}

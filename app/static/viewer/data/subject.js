// The open tensor and the one it is compared with: follows their versions, and keeps the answers.
import { redraw } from "../redraw.js";
import { describe } from "./api.js";
import { repeat } from "./repeat.js";

const POLL_MS = 500;
const RETRY_MS = 3000;
const REST_PER_READ = 3; // reads hold a lock, which writers need too

export class Subject {
  tensor = null;
  other = null;
  problem = null;
  otherProblem = null;
  #slots = new Map();
  #stop = new AbortController();

  constructor(name, otherName) {
    this.name = name;
    this.otherName = otherName;
    repeat(() => this.#poll(), POLL_MS, this.#stop.signal);
  }

  close() {
    this.#stop.abort();
  }

  /**
   * What is known of a question, as {answer, problem, earlier}; it is asked, or asked again, if need
   * be. A slot has one request under way at a time. `earlier` answers the slot's previous `key`.
   * `ask(options)` gives an object with the `version` it was read at; `paired` if it reads both sides.
   */
  want(slotName, key, paired, ask) {
    const sides = paired ? [this.tensor, this.other] : [this.tensor];
    const versions = sides.map((side) => side.version).join();
    if (!this.#slots.has(slotName)) this.#slots.set(slotName, {});
    const slot = this.#slots.get(slotName);
    const same = slot.key === key;
    const due = (slot.problem || slot.versions !== versions) && performance.now() >= slot.restUntil;
    if (!slot.busy && (!same || due)) this.#ask(slot, { key, versions }, sides, ask);
    return same ? { answer: slot.answer, problem: slot.problem } : { earlier: slot.answer };
  }

  async #ask(slot, question, sides, ask) {
    const started = performance.now();
    const options = { signal: this.#stop.signal };
    slot.busy = true;
    try {
      const answer = await ask(options);
      // An answer names only its version, and a name that is registered anew starts again at 1.
      const after = await Promise.all(sides.map((side) => describe(side.name, options)));
      if (after.some((side, at) => side.id !== sides[at].id)) return await this.#poll();
      const [, other] = sides;
      if (other) answer.otherVersions = [other.version, after[1].version];
      const restUntil = performance.now() + REST_PER_READ * (performance.now() - started);
      Object.assign(slot, question, { answer, problem: null, restUntil });
    } catch (problem) {
      Object.assign(slot, question, {
        answer: null,
        problem,
        restUntil: performance.now() + RETRY_MS,
      });
    } finally {
      slot.busy = false;
      redraw();
    }
  }

  async #poll() {
    const look = (name) =>
      describe(name, { signal: this.#stop.signal }).then(
        (found) => [found, null],
        (problem) => [null, problem],
      );
    const [ours, theirs] = await Promise.all([
      look(this.name),
      this.otherName ? look(this.otherName) : [null, null],
    ]);
    if (ours[0]?.id !== this.tensor?.id || theirs[0]?.id !== this.other?.id)
      this.#slots = new Map();
    [this.tensor, this.problem] = ours;
    [this.other, this.otherProblem] = theirs;
  }
}

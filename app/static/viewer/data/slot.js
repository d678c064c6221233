// One question that a card keeps asking, with its last answer. One request is under way at a time.
import { redraw } from "../redraw.js";

const REST_PER_READ = 3; // reads hold a lock, which writers need too
const MOST_REST_MS = 1000;
const RETRY_MS = 1000;
const CONFLICT_REST_MS = 100;
const LATE_MS = 1500;
const TIMEOUT_MS = 2000; // with a request that a newer question has overtaken
const TIMEOUT_FACTOR_IF_WANTED = 5; // times that

export class Slot {
  #last = {};
  #pending = null;
  #timeoutMs = TIMEOUT_MS;
  #heldUntil = 0;
  #signal;

  constructor(signal) {
    this.#signal = signal;
  }

  /**
   * What is known of a question, which is asked, or asked again, if need be. Its `key` says what is
   * asked, `identity` of which tensors, and `version` of which of their contents. Gives one of:
   *   {answer, problem, behind, late}  `behind` if of another version, `late` if that has lasted
   *   {earlier}                        the answer to the key before
   *   {replaced: true}                 the last answer is of a tensor that another has replaced
   */
  want(question, ask) {
    const last = this.#last;
    const now = performance.now();
    const same = last.key === question.key && last.identity === question.identity;
    const behind = last.version !== question.version;
    const mayPass = last.problem && [undefined, "busy"].includes(last.problem.code);
    const due = !same || ((behind || mayPass) && now >= last.restUntil);
    if (this.#pending) this.#giveUpIfHung(question, now);
    else if (due && now >= this.#heldUntil) this.#ask(question, ask);
    if (same) {
      last.behindSince = behind ? (last.behindSince ?? now) : undefined;
      const late = now - last.behindSince > LATE_MS;
      return { answer: last.answer, problem: last.problem, behind, late };
    }
    const replaced = last.answer && last.identity !== question.identity;
    return replaced ? { replaced: true } : { earlier: last.answer };
  }

  /** The work may be long rather than the request lost, so each try gets twice the time. */
  #giveUpIfHung(question, now) {
    const { asked, started, stop } = this.#pending;
    const wanted = Object.keys(asked).every((part) => asked[part] === question[part]);
    if (now - started < this.#timeoutMs * (wanted ? TIMEOUT_FACTOR_IF_WANTED : 1)) return;
    this.#timeoutMs = 2 * (now - started);
    stop.abort();
  }

  async #ask(asked, ask) {
    const [started, stop] = [performance.now(), new AbortController()];
    const signal = AbortSignal.any([this.#signal, stop.signal]);
    this.#pending = { asked, started, stop };
    let restMs = RETRY_MS;
    try {
      const answer = await ask({ signal });
      const tookMs = performance.now() - started;
      restMs = Math.min(REST_PER_READ * tookMs, MOST_REST_MS);
      this.#timeoutMs = Math.max(TIMEOUT_MS, 2 * tookMs);
      this.#last = { ...asked, answer, restUntil: performance.now() + restMs };
    } catch (problem) {
      if (problem.code === "conflict") {
        // Another tensor has the name. Once its descriptor is here, the question is a new one.
        restMs = CONFLICT_REST_MS;
        this.#heldUntil = performance.now() + restMs;
      } else if (!signal.aborted) {
        this.#last = { ...asked, problem, restUntil: performance.now() + restMs };
      }
    }
    this.#pending = null;
    redraw();
    setTimeout(redraw, restMs);
  }
}

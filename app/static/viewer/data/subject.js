// The open tensor and the one it is compared with: follows their versions, and keeps the answers.
import { redraw } from "../redraw.js";
import { describe } from "./api.js";
import { onChange } from "./events.js";
import { CHECK_TIMEOUT_MS, outcome, Repeat } from "./repeat.js";
import { Slot } from "./slot.js";

const CHECK_MS = 1500; // events can be held up on the way, and none tells of a torn tensor

export class Subject {
  tensor = null;
  other = null;
  problem = null;
  otherProblem = null;
  #slots = new Map();
  #heard = new Map(); // each side's last change, until a check that began later has ended
  #stop = new AbortController();
  #checks;

  constructor(name, otherName) {
    this.name = name;
    this.otherName = otherName;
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

  /** Whether a side is known to have been replaced or deleted since it was described. */
  get superseded() {
    return [this.tensor, this.other].filter(Boolean).some(({ name, id }) => {
      const change = this.#heard.get(name);
      return change && (change.id > id || (change.id === id && change.deleted));
    });
  }

  /**
   * As `Slot.want`. `ask(options)` gives an object with the `version` it was read at, and sends
   * `if_id`, since an index means another element in another tensor. `paired` if it reads both sides.
   */
  want(slotName, key, paired, ask) {
    const sides = paired ? [this.tensor, this.other] : [this.tensor];
    if (!this.#slots.has(slotName)) this.#slots.set(slotName, new Slot(this.#stop.signal));
    const identity = sides.map((side) => side.id).join();
    const version = sides.map((side) => `${side.version} ${side.state}`).join();
    return this.#slots
      .get(slotName)
      .want({ key, identity, version }, (options) => this.#ask(sides, ask, options));
  }

  async #ask([tensor, other], ask, options) {
    try {
      const answer = await ask(options);
      this.#hear({ name: tensor.name, id: tensor.id, version: answer.version });
      if (!other) return answer;
      // An answer names only our side's version.
      const after = await describe(other.name, options, other.id);
      return { ...answer, otherVersions: [other.version, after.version] };
    } catch (problem) {
      if (["conflict", "not_found"].includes(problem.code)) this.#checks.wake();
      throw problem;
    }
  }

  #hear(change) {
    if (change.name !== this.name && change.name !== this.otherName) return;
    const last = this.#heard.get(change.name);
    const known = last?.id === change.id && (last.deleted || last.version >= change.version);
    if (last?.id > change.id || (known && !change.deleted)) return;
    this.#heard.set(change.name, change);
    this.#catchUp();
    const side = change.name === this.name ? this.tensor : this.other;
    if (side?.id !== change.id || change.deleted) this.#checks.wake();
    redraw();
  }

  /** A descriptor may be older than a change that has overtaken it. */
  #catchUp() {
    [this.tensor, this.other] = [this.tensor, this.other].map((side) => {
      const change = this.#heard.get(side?.name);
      const newer = side && change?.id === side.id && change.version > (side.version ?? Infinity);
      return newer ? { ...side, version: change.version, state: "ready" } : side;
    });
  }

  async #check(options) {
    const heardBefore = [...this.#heard.values()];
    const look = (name) => (name ? outcome(describe(name, options())) : [null, null]);
    const [ours, theirs] = await Promise.all([look(this.name), look(this.otherName)]);
    [this.tensor, this.problem] = ours;
    [this.other, this.otherProblem] = theirs;
    if (!this.tensor) this.#slots.clear();
    for (const change of heardBefore)
      if (this.#heard.get(change.name) === change) this.#heard.delete(change.name);
    this.#catchUp();
    return CHECK_MS;
  }
}

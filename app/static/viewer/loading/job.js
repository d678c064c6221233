// One file in the load dialog: where it goes, how far it has come, and what came of it.
import { tensorPath, upload } from "../data/api.js";
import { catalog } from "../data/catalog.js";
import { worded } from "../data/wording.js";
import { $, say } from "../dom.js";
import { counted, plural } from "../values.js";
import { holdsIntegers, memberNames } from "./contents.js";

const MOST_SKIPPED_NAMED = 5;
const ENDING = /\.(npy|npz|safetensors)$/i;
// A checkpoint's shards belong together: under their folder's name, or the one that they share.
const SHARD = /((?<=\/)model|(?<=\/)[^/]*-\d+-of-\d+|-\d+-of-\d+)\.safetensors$/i;
const UNREADABLE = "it cannot be read, or has changed since it was chosen. Choose it again.";

export class Job {
  done = false;
  sentTo = null;
  /** Whether the user has been told what it overwrites. Otherwise it may only make new tensors. */
  #warned = false;
  #refusedAsTaken = null; // the target
  #members = [""];
  #outcome = null;

  constructor({ file, path }) {
    Object.assign(this, { file, path, isArchive: /\.(npz|safetensors)$/i.test(path) });
    this.isShard = SHARD.test(path);
    this.node = $("#job").content.firstElementChild.cloneNode(true);
    this.fields = this.node.elements;
    const stem = path.replace(SHARD, "").replace(ENDING, "").replace(/\/$/, "");
    this.fields.target.value = this.isArchive ? `${stem}/` : stem;
    this.fields.target.required = !this.isArchive;
    say($("legend", this.node), path);
    say($(".target", this.node), this.isArchive ? "Prefix" : "Name");
    if (!file) this.#finish("problem", "This folder holds no .npy, .npz or .safetensors file.");
  }

  /** A file that cannot be looked into fails when it is sent, with the reason. */
  async lookInside() {
    if (!this.file) return;
    if (this.isArchive) this.#members = await memberNames(this.file).catch(() => []);
    else $(".scale", this.node).hidden = !(await holdsIntegers(this.file).catch(() => false));
  }

  names(prefix) {
    return this.#members.map((member) => prefix + this.fields.target.value + member);
  }

  /** `claimed` holds the names that the files before it will write. */
  warnOfOverwriting({ prefix, prune }, claimed) {
    const names = new Set(this.names(prefix));
    const hit = [...names].filter((name) => catalog.tensors.has(name) || claimed.has(name));
    const start = prefix + this.fields.target.value;
    const others = prune && this.isArchive ? [...catalog.tensors.keys()] : [];
    const gone = others.filter((name) => name.startsWith(start) && !names.has(name));
    const effects = Object.entries({ overwrites: hit, deletes: gone })
      .filter(([, found]) => found.length)
      .map(
        ([verb, found]) =>
          `${verb} ${found.length > 1 ? plural(found.length, "tensor") : found[0]}`,
      );
    this.#warned = hit.length > 0;
    say($(".overwrites", this.node), effects.length && `This ${effects.join(" and ")}.`);
  }

  /** Gives the descriptors of what it loaded. */
  async send(options, signal) {
    const progress = $("progress", this.node);
    const onprogress = ({ loaded, total }) => (progress.value = loaded / total);
    Object.assign(progress, { hidden: false, value: 0 });
    this.#tell("note", "Loading…");
    try {
      return this.#report(await this.#upload(options, { body: this.file, signal, onprogress }));
    } catch (problem) {
      if (!signal.aborted) this.#tell("problem", await this.#whyNot(problem));
      else if (progress.value < 1) this.#tell("note", "Cancelled: nothing was written.");
      else this.#tell("warning", "Cancelled, but it had been sent whole: it may have been loaded.");
      return [];
    } finally {
      progress.hidden = true;
    }
  }

  skip() {
    this.#tell("note", "Not loaded.");
  }

  get isClean() {
    return this.#outcome === "good";
  }

  async #upload({ prefix, prune, quantize, ...shared }, sending) {
    const target = prefix + this.fields.target.value;
    const mayOverwrite = this.#warned || this.#refusedAsTaken === target;
    const options = { ...sending, headers: mayOverwrite ? {} : { "If-None-Match": "*" } };
    this.sentTo = target;
    if (this.isArchive)
      return upload("POST", "v1/load", { ...shared, prune, prefix: target }, options);
    const [scale, zero_point] = [this.fields.scale, this.fields.zero_point].map(
      ({ value }) => value.trim() || undefined,
    );
    // A tensor that is there already can take another scale only by being registered anew.
    const replace = shared.replace || Boolean(scale);
    const parameters = { ...shared, replace, quantize, scale, zero_point };
    return {
      loaded: [await upload("PUT", tensorPath(target, "/data"), parameters, options)],
      skipped: [],
    };
  }

  #report({ loaded, skipped }) {
    const reasons = skipped
      .slice(0, MOST_SKIPPED_NAMED)
      .map((member) => `Skipped ${member.name}: ${worded(member)}`);
    if (skipped.length > reasons.length)
      reasons.push(`Skipped ${counted(skipped.length - reasons.length)} more.`);
    const [tone, summary] = loaded.length
      ? [skipped.length ? "warning" : "good", `Loaded ${plural(loaded.length, "tensor")}.`]
      : ["problem", "Nothing was loaded: it holds no tensor."];
    this.#finish(tone, [summary, ...reasons].join("\n"));
    return loaded;
  }

  async #whyNot(problem) {
    if (problem.status === 412) {
      this.#refusedAsTaken = this.sentTo;
      return "Not loaded: a tensor of that name is there already. Load again to overwrite it.";
    }
    // A browser reports a file that it cannot read as a failure of the network.
    const readable = await this.file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => false);
    return `Not loaded: ${readable ? problem.message : UNREADABLE}`;
  }

  #finish(tone, text) {
    this.done = this.node.disabled = true;
    say($(".overwrites", this.node), "");
    this.#tell(tone, text);
  }

  #tell(tone, text) {
    const line = $("[role=status]", this.node);
    this.#outcome = line.className = tone;
    say(line, text);
  }
}

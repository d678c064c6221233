// The load dialog. Nothing is written before the user has seen where it will go.
import { $, say } from "../dom.js";
import { NO_RUNS } from "../pairing.js";
import { open } from "../state.js";
import { plural } from "../values.js";
import { listenForFiles } from "./dropped.js";
import { Job } from "./job.js";

const dialog = $("#load-dialog");
const form = $("form", dialog);
const fields = form.elements;

let jobs = [];
let loading = null; // an AbortController, while files are being sent

const waiting = () => jobs.filter((job) => !job.done);

/** Files that come while the dialog is open join those in it, and wait for Load. */
async function offer(files) {
  const added = files.map((file) => new Job(file));
  await Promise.all(added.map((job) => job.lookInside()));
  if (!added.length) return;
  if (!dialog.open) {
    jobs = [];
    form.reset();
  }
  const paths = new Set(added.map((job) => job.path));
  if (!loading) jobs = jobs.filter((job) => !paths.has(job.path)); // they are chosen again
  const taken = new Set(jobs.map((job) => job.fields.target.value));
  for (const job of added) {
    keepApart(job, taken);
    jobs.push(job);
  }
  $("#jobs").replaceChildren(...jobs.map((job) => job.node));
  draw();
  if (!dialog.open) dialog.showModal();
}

/** model.npz and model.safetensors get a prefix each. */
function keepApart({ fields: { target }, isShard }, taken) {
  const usual = target.value;
  for (let count = 2; !isShard && taken.has(target.value); count++)
    target.value = usual.replace(/\/?$/, `-${count}$&`);
  taken.add(target.value);
}

function chosenOptions() {
  return {
    prefix: fields.prefix.value,
    layout: fields.layout.value.trim() || undefined,
    dtype: fields.dtype.value || undefined,
    cast: fields.cast.checked,
    quantize: fields.quantize.checked,
    replace: fields.replace.checked,
    prune: fields.prune.checked && !fields.prune.parentElement.hidden,
  };
}

function draw() {
  say($("h2", dialog), `Load ${plural(jobs.length, "file")}`);
  fields.prefix.parentElement.hidden = jobs.length < 2;
  // Each shard would delete those before it.
  fields.prune.parentElement.hidden =
    !jobs.some((job) => job.isArchive) || jobs.filter((job) => job.isShard).length > 1;
  fields.quantize.parentElement.hidden = jobs.every((job) => job.isArchive);
  fields.close.textContent = loading ? "Cancel" : "Close";
  fields.load.disabled = Boolean(loading) || !waiting().length;
  fields.options.disabled = Boolean(loading);
  for (const job of waiting()) job.node.disabled = Boolean(loading);
  if (loading) return;
  const [options, claimed] = [chosenOptions(), new Set()];
  for (const job of waiting()) {
    job.warnOfOverwriting(options, claimed);
    for (const name of job.names(options.prefix)) claimed.add(name);
  }
}

/** A file that is refused holds up no other, and stays for another try. */
async function loadAll(signal) {
  const options = chosenOptions();
  let shown = false;
  for (const job of waiting()) {
    if (signal.aborted) {
      job.skip();
      continue;
    }
    job.node.scrollIntoView({ block: "nearest" });
    const loaded = await job.send(options, signal);
    if (loaded.length && !shown) show(loaded, job.sentTo);
    shown ||= loaded.length > 0;
  }
}

function show(loaded, prefix) {
  const page = loaded.length > 1 && prefix ? { prefix } : { name: loaded[0].name };
  open({ ...NO_RUNS, search: "", only: "", ...page });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  loading = new AbortController();
  draw();
  await loadAll(loading.signal);
  loading = null;
  draw();
  if (jobs.length === 1 && jobs[0].isClean) dialog.close();
  else if (!dialog.open) dialog.showModal();
};
form.oninput = draw;
fields.close.onclick = () => dialog.requestClose();
dialog.oncancel = (event) => {
  if (!loading) return;
  event.preventDefault(); // it stays, to say what was loaded and what was not
  loading.abort();
};
listenForFiles(offer);

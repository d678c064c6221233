// Files that are dropped or chosen. Nothing is written before the user has seen where it will go.
import { requestJson, tensorPath } from "../data/api.js";
import { catalog, readCatalog } from "../data/catalog.js";
import { $, say } from "../dom.js";
import { open } from "../state.js";
import { plural } from "../values.js";

const dialog = $("#load-dialog");
const form = $("form", dialog);
const fields = form.elements;

let waiting = [];
let oneTensor = false; // then the target is its name; else it is a prefix

const isArchive = (file) => /\.(npz|safetensors)$/i.test(file.name);
const stem = (file) => file.name.replace(/\.(npy|npz|safetensors)$/i, "");

/** A tensor's name, or an archive's prefix. */
function targetOf(file) {
  return fields.target.value + (oneTensor || isArchive(file) ? "" : stem(file));
}

function offer(files) {
  if (!files.length || fields.load.disabled) return;
  const [first] = (waiting = [...files]);
  oneTensor = files.length === 1 && !isArchive(first);
  form.reset();
  say($("h2", dialog), `Load ${files.length === 1 ? first.name : plural(files.length, "file")}`);
  say($("#target-label"), oneTensor ? "Name" : "Prefix");
  say($(".problem", dialog), "");
  fields.target.value = files.length > 1 ? "" : stem(first) + (oneTensor ? "" : "/");
  fields.target.required = oneTensor;
  warnOfOverwriting();
  dialog.showModal();
}

function warnOfOverwriting() {
  const reaches = (file, name) =>
    isArchive(file) ? name.startsWith(targetOf(file)) : name === targetOf(file);
  const hit = [...catalog.tensors.keys()].filter((name) =>
    waiting.some((file) => reaches(file, name)),
  );
  const what = hit.length === 1 ? hit[0] : plural(hit.length, "tensor");
  say(
    $(".warning", dialog),
    hit.length && `This ${waiting.some(isArchive) ? "may overwrite" : "overwrites"} ${what}.`,
  );
}

async function send(file) {
  const parameters = {
    layout: fields.layout.value.trim() || undefined,
    dtype: fields.dtype.value || undefined,
    cast: fields.cast.checked,
    replace: fields.replace.checked,
  };
  if (isArchive(file))
    return requestJson(
      "v1/load",
      { ...parameters, prefix: targetOf(file) },
      { method: "POST", body: file },
    );
  const tensor = await requestJson(tensorPath(targetOf(file), "/data"), parameters, {
    method: "PUT",
    body: file,
  });
  return { loaded: [tensor], skipped: [] };
}

/** A file that is refused stays waiting, with those after it, for another try. */
async function loadAll() {
  const notes = [];
  let first;
  try {
    for (; waiting.length; waiting.shift()) {
      const { loaded, skipped } = await send(waiting[0]);
      first ??= loaded[0];
      notes.push(...skipped.map(({ name, detail }) => `Passed over ${name}: ${detail}`));
    }
  } catch (problem) {
    notes.push(`${waiting[0].name} was not loaded: ${problem.message}`);
  }
  if (first) open(first.name, { with: "", search: "" });
  return notes;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  Object.assign(fields.load, { disabled: true, textContent: "Loading…" });
  const notes = await loadAll();
  Object.assign(fields.load, { disabled: false, textContent: "Load" });
  readCatalog();
  say($(".problem", dialog), notes.join("\n"));
  if (notes.length) dialog.showModal();
  else dialog.close();
};
fields.target.oninput = warnOfOverwriting;
fields.close.onclick = () => dialog.close();

$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  offer(target.files);
  target.value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") offer(event.dataTransfer.files);
  });
}

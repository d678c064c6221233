// Files that are dropped or chosen, as {file, path}. A folder stands for the tensor files in it.
import { $ } from "../dom.js";

const TENSOR_FILE = /^(?!\._).*\.(npy|npz|safetensors)$/i;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** Calls `offer(files)`. A folder with no tensor file comes as {path}, with no file. */
export function listenForFiles(offer) {
  $("#choose").onclick = () => $("#file").click();
  $("#file").onchange = ({ target }) => {
    offer([...target.files].map(plain));
    target.value = "";
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, async (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // or the browser would leave the page for the file
      if ($("#choose").hidden) return void (event.dataTransfer.dropEffect = "none");
      document.body.classList.toggle("dropping", type === "dragover");
      if (type !== "drop") return;
      const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
      offer((await Promise.all(items.map(filesOf))).flat());
    });
  }
}

const plain = (file) => ({ file, path: file.name });

async function filesOf(item) {
  const entry = item.webkitGetAsEntry();
  if (!entry?.isDirectory) return [plain(item.getAsFile())];
  const found = await filesIn(entry).catch(() => []);
  return found.length ? found.sort((a, b) => naturally(a.path, b.path)) : [{ path: entry.name }];
}

async function filesIn(folder) {
  const reader = folder.createReader();
  const found = [];
  const nextEntries = () => new Promise((...settle) => reader.readEntries(...settle));
  for (let entries = await nextEntries(); entries.length; entries = await nextEntries()) {
    for (const entry of entries) {
      if (entry.isDirectory) found.push(await filesIn(entry));
      else if (TENSOR_FILE.test(entry.name)) found.push(await withPath(entry));
    }
  }
  return found.flat();
}

async function withPath(entry) {
  const file = await new Promise((...settle) => entry.file(...settle));
  return { file, path: entry.fullPath.slice(1) };
}

// What a file says of itself before it is sent. The service is the judge of whether it is sound.

const NPY_HEAD_BYTES = 256;
const ZIP_TAIL_BYTES = 66_000; // the end records, and the longest comment
const MOST_INDEX_BYTES = 100_000_000;
const ZIP_ENTRY_BYTES = 46;

/** Whether a .npy file holds integers, which may have a scale. */
export async function holdsIntegers(file) {
  return /'descr': *'.[iu]\d/.test(await file.slice(0, NPY_HEAD_BYTES).text());
}

/** The names of the tensors in an archive. */
export async function memberNames(file) {
  const isZip = (await file.slice(0, 2).text()) === "PK";
  return isZip ? zipNames(file) : safetensorsNames(file);
}

async function bytesOf(file, start, length) {
  return new DataView(await file.slice(start, start + length).arrayBuffer());
}

async function safetensorsNames(file) {
  const length = Number((await bytesOf(file, 0, 8)).getBigUint64(0, true));
  if (length > MOST_INDEX_BYTES) return [];
  const header = JSON.parse(await file.slice(8, 8 + length).text());
  return Object.keys(header).filter((name) => name !== "__metadata__");
}

/** The offsets are those of PKWARE's APPNOTE.TXT, sections 4.3.12 to 4.3.16. */
async function zipNames(file) {
  const tail = await bytesOf(file, Math.max(0, file.size - ZIP_TAIL_BYTES), ZIP_TAIL_BYTES);
  const text = new TextDecoder("latin1").decode(tail);
  const [end, end64] = ["PK\x05\x06", "PK\x06\x06"].map((mark) => text.lastIndexOf(mark));
  const [length, start] =
    end64 < 0
      ? [12, 16].map((offset) => tail.getUint32(end + offset, true))
      : [40, 48].map((offset) => Number(tail.getBigUint64(end64 + offset, true)));
  const directory = await bytesOf(file, start, Math.min(length, MOST_INDEX_BYTES));
  const [names, decoder] = [[], new TextDecoder()];
  for (let at = 0; at < directory.byteLength;) {
    const [name, extra, comment] = [28, 30, 32].map((offset) =>
      directory.getUint16(at + offset, true),
    );
    names.push(decoder.decode(new Uint8Array(directory.buffer, at + ZIP_ENTRY_BYTES, name)));
    at += ZIP_ENTRY_BYTES + name + extra + comment;
  }
  return names.filter((name) => /\.npy$/i.test(name)).map((name) => name.slice(0, -4));
}

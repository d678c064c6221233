// A shared worker, which reads the service's events for all tabs. A browser allows six connections
// to a host, so with a stream each, six tabs would leave none for anything else.

const EVENTS = new URL("../../../v1/events", import.meta.url);
const SILENCE_MS = 40_000; // the service sends a comment every 15 s
const RETRY_MS = 1000;
const EVENT = /^event: (\w+)\ndata: (.*)$/s;

const tabs = [];
const stream = { live: false, outages: 0 };

function tell(changes = []) {
  for (const tab of tabs) tab.postMessage({ stream, changes });
}

async function readStream() {
  const silence = new AbortController();
  const limitSilence = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = limitSilence();
  const headers = self.name ? { Authorization: `Bearer ${self.name}` } : {};
  const reply = await fetch(EVENTS, { headers, cache: "no-store", signal: silence.signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    clearTimeout(timer);
    timer = limitSilence();
    const blocks = (unfinished + piece.value).split("\n\n");
    unfinished = blocks.pop();
    const changes = [];
    for (const [, kind, data] of blocks.map((block) => block.match(EVENT)).filter(Boolean)) {
      if (kind === "ready") stream.live = true;
      else changes.push({ ...JSON.parse(data), deleted: kind === "deleted" });
    }
    tell(changes);
  }
}

async function follow() {
  while (true) {
    await readStream().catch(() => {}); // the tabs' own requests find out why, and say so
    stream.live = false;
    stream.outages++;
    tell();
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

onconnect = ({ ports: [tab] }) => {
  tabs.push(tab);
  tab.postMessage({ stream, changes: [] });
};
follow();

// Draws the page: panels/ has a module for each part of it, and data/ talks to the service.
import { catalog, followCatalog, readCatalog } from "./data/catalog.js";
import { colours, readColours } from "./data/colours.js";
import { repeat } from "./data/repeat.js";
import { Subject } from "./data/subject.js";
import { $, say } from "./dom.js";
import { drawColourBar } from "./panels/colour-bar.js";
import { drawHeading } from "./panels/heading.js";
import { drawHeatMap } from "./panels/heat-map.js";
import { drawHistogram } from "./panels/histogram.js";
import "./panels/load-dialog.js";
import { drawNumbers } from "./panels/numbers.js";
import { drawPickers } from "./panels/pickers.js";
import { drawSheet } from "./panels/sheet.js";
import { drawComparison, drawSummary } from "./panels/summary.js";
import { drawTensorList } from "./panels/tensor-list.js";
import { drawWith, redraw } from "./redraw.js";
import { sceneOf } from "./scene.js";
import { state } from "./state.js";

let subject = null;

function drawPage() {
  if (subject?.name !== state.name || subject.otherName !== state.with) reopen();
  const obstacle = subject && whyNothingShows(subject);
  document.title = subject ? `${state.name} · tensorside` : "tensorside";
  say($("#banner"), !subject?.problem && catalog.problem?.message);
  say($("#notice"), obstacle);
  $("#welcome").hidden = Boolean(subject);
  $("#heading").hidden = !subject;
  $("#panels").hidden = !subject?.tensor || Boolean(obstacle) || !colours.nan;
  drawTensorList();
  if (subject) drawHeading(subject);
  if (!$("#panels").hidden) drawPanels(sceneOf(subject));
}

function drawPanels(scene) {
  drawSummary(scene);
  drawComparison(scene);
  drawPickers(scene);
  const { picture, pointed } = drawHeatMap(scene);
  drawColourBar(scene, picture);
  drawNumbers(scene, picture, pointed);
  drawHistogram(scene);
  drawSheet(scene);
}

function reopen() {
  subject?.close();
  subject = state.name ? new Subject(state.name, state.with) : null;
}

function whyNothingShows({ tensor, problem }) {
  if (problem) return problem.message;
  if (tensor?.version === 0)
    return "Nothing has been written to this tensor yet. It will appear here when something is.";
  return tensor?.shape.includes(0) && "This tensor has an axis of length 0, and so no elements.";
}

$("#refresh").onclick = () => {
  reopen();
  readCatalog();
  redraw();
};
addEventListener("resize", redraw);

const coloursRead = new AbortController();
// A failure needs no words of its own: the catalog meets the same one, and shows it.
repeat(
  () =>
    readColours().then(
      () => coloursRead.abort(),
      () => {},
    ),
  1000,
  coloursRead.signal,
);
followCatalog();
drawWith(drawPage);

// Draws the page: panels/ has a module for each part of it, and data/ talks to the service.
import { listAgain } from "./data/catalog.js";
import { colours } from "./data/colours.js";
import { Run } from "./data/run.js";
import { status } from "./data/status.js";
import { Subject } from "./data/subject.js";
import { $, say } from "./dom.js";
import { drawTensorList } from "./list/tensor-list.js";
import "./list/width.js";
import "./loading/dialog.js";
import { twin } from "./pairing.js";
import { markReplaced } from "./panels/card.js";
import { drawColourBar } from "./panels/colour-bar.js";
import { drawHeading } from "./panels/heading.js";
import { drawHeatMap } from "./panels/heat-map.js";
import { drawHistogram } from "./panels/histogram.js";
import { drawNumbers } from "./panels/numbers.js";
import { drawPickers } from "./panels/pickers.js";
import { drawSheet } from "./panels/sheet.js";
import { drawComparison, drawSummary } from "./panels/summary.js";
import { drawTopValues } from "./panels/top-values.js";
import { drawWelcome } from "./panels/welcome.js";
import { drawWith, redraw } from "./redraw.js";
import { drawRunHeading } from "./runs/heading.js";
import { drawLayers } from "./runs/layers.js";
import { drawPairs } from "./runs/pairs.js";
import { sceneOf } from "./scene.js";
import { state } from "./state.js";

const TICK_MS = 500; // a request that hangs is noticed while drawing
const OUT_OF_DATE = "The service is slow to answer, so this page may be out of date.";

let subject = null;
let run = null;

function drawPage() {
  if (run?.prefix !== state.prefix || run.against !== state.against) reopenRun();
  const other = state.name ? twin(run) : {};
  if (subject?.name !== state.name || subject.otherName !== other.name) reopenTensor(other.name);
  const shown = subject ?? run;
  const obstacle = shown && whyNothingShows(shown);
  document.title = shown ? `${state.name || state.prefix} · tensorside` : "tensorside";
  document.body.classList.toggle("out-of-date", Boolean(shown?.overdue));
  say($("#banner"), shown?.overdue ? OUT_OF_DATE : !shown?.problem && status.problem?.message);
  say($("#notice"), obstacle);
  $("#choose").hidden = !status.mayWrite;
  $("#welcome").hidden = Boolean(shown);
  $("#heading").hidden = !subject;
  $("#panels").hidden = !subject?.tensor || Boolean(obstacle) || !colours.nan;
  $("#run-heading").hidden = !run || Boolean(subject);
  $("#layers").hidden = $("#run-heading").hidden || Boolean(obstacle || run.against);
  $("#pairs").hidden = $("#run-heading").hidden || Boolean(obstacle || !run.against);

  drawTensorList();
  if (subject) drawHeading(subject);
  else if (run) drawRunHeading(run);
  else drawWelcome();
  if (!$("#panels").hidden) drawPanels(sceneOf(subject), other.reason);
  if (!$("#layers").hidden) drawLayers(run);
  if (!$("#pairs").hidden) drawPairs(run);
}

function drawPanels(scene, whyNoTwin) {
  if (scene.verdict.replaced)
    return document.querySelectorAll("#panels .card").forEach(markReplaced);
  drawSummary(scene);
  drawComparison(scene, whyNoTwin);
  drawPickers(scene);
  const top = drawTopValues(scene);
  const { picture, pointed, replaced } = drawHeatMap(scene, top);
  if (!replaced) drawColourBar(scene, picture);
  drawNumbers(scene, picture, pointed);
  drawHistogram(scene);
  drawSheet(scene);
}

function reopenTensor(otherName) {
  subject?.close();
  subject = state.name ? new Subject(state.name, otherName) : null;
}

function reopenRun() {
  run?.close();
  run = state.prefix ? new Run(state.prefix, state.against) : null;
}

function whyNothingShows({ tensor, problem }) {
  if (problem) return problem.message;
  if (tensor?.state === "empty")
    return "Nothing has been written to this tensor yet. It will appear here when something is.";
  if (tensor?.state === "torn")
    return "This tensor is torn: a writer died partway. It will appear here once it is loaded whole.";
  if (tensor?.state === "damaged")
    return "This tensor is damaged: its file is missing or cut short. Delete it, and load it again.";
  return tensor?.shape.includes(0) && "This tensor has an axis of length 0, and so no elements.";
}

for (const button of document.querySelectorAll(".refresh")) {
  button.onclick = () => {
    reopenTensor(subject?.otherName);
    reopenRun();
    listAgain();
    redraw();
  };
}
addEventListener("resize", redraw);
setInterval(redraw, TICK_MS);
drawWith(drawPage);

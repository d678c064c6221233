// The SNR of each pair, along the layers. It has as many nodes for 2,000 pairs as for two.
import { $, fill, say, svgElement } from "../dom.js";
import { clamp } from "../plane.js";
import { redraw } from "../redraw.js";
import { finite, state } from "../state.js";
import { rounded, toValue } from "../values.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [56, 16, 22, 22];
const LANE = 22; // above and below the scale, for pairs whose SNR is not a finite number
const TICK_STEPS = [2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000];
const MOST_TICKS = 6;
const LEAST_SPAN = 10; // dB, so that a small wobble looks small

const plot = $("#snr-plot");
let pointer = null;

export function drawPlot(answer, onOpen) {
  const { clientWidth: width, clientHeight: height } = plot;
  const pairs = answer?.pairs ?? [];
  const pitch = (width - LEFT - RIGHT) / pairs.length;
  const positionAt = (x) => clamp(Math.floor((x - LEFT) / pitch), 0, pairs.length - 1);
  const pointed = pointer === null ? undefined : pairs[positionAt(pointer)];
  const xOf = (pair) => LEFT + (pairs.indexOf(pair) + 0.5) * pitch;
  plot.onclick = (event) => pairs.length && onOpen(pairs[positionAt(xIn(event))]);
  say($("#pointed-pair"), pointed && `${pointed.name} · ${snrText(pointed)}`);

  fill(plot, [answer, width, height, pointed, state.min_snr], () => {
    if (!pairs.length) return [];
    const threshold = finite(state.min_snr);
    const { yOf, ticks } = scaleOf(pairs.map(snrOf), threshold, height);
    const points = pairs.map((pair, at) => `${LEFT + (at + 0.5) * pitch} ${yOf(snrOf(pair))}`);
    const dots = (close) =>
      points.filter((_, at) => pairs[at].close === close).map((at) => `M${at}h0`);
    const level = (value, kind) => path(kind, `M${LEFT} ${yOf(value)}H${width - RIGHT}`);
    const flag = (name, words, kind, y) => {
      const pair = pairs.find((each) => each.name === name);
      const [x, onLeft] = [xOf(pair), xOf(pair) > width - 110];
      const caption = label(words, x + (onLeft ? -6 : 6), y, onLeft ? "end" : "start");
      return (
        pair && svgElement("g", { class: kind }, path("flag", `M${x} 4V${height - 4}`), caption)
      );
    };
    plot.style.setProperty("--dot", `${clamp(pitch * 0.7, 3, 8)}px`);
    return [
      ...ticks.flatMap(([value, text]) => [
        level(value, "tick"),
        label(text, LEFT - 8, yOf(value) + 4, "end"),
      ]),
      threshold !== undefined && level(threshold, "threshold"),
      flag(answer.first, "first failure", "bad", 13),
      flag(answer.largest_drop, "largest drop", "warning", height - 6),
      path("trace", `M${points.join("L")}`),
      path("dots", dots(true).join("")),
      path("dots bad", dots(false).join("")),
      pointed && path("pointed", `M${xOf(pointed)} ${TOP}V${height - BOTTOM}`),
    ];
  });
}

/** A pair with no SNR is at the top if it is close, as two tensors of zeros are. */
function snrOf({ snr_db, close }) {
  const snr = Number(snr_db ?? NaN);
  if (!Number.isNaN(snr)) return snr;
  return close ? Infinity : -Infinity;
}

function snrText({ snr_db }) {
  return (snr_db ?? null) === null ? "no SNR" : `${rounded(toValue(snr_db))} dB`;
}

function scaleOf(snrs, threshold, height) {
  const known = [...snrs, threshold].filter(Number.isFinite).sort((a, b) => a - b);
  const [lowest = 0, highest = 0] = [known[0], known.at(-1)];
  const padding = Math.max(0, LEAST_SPAN - (highest - lowest)) / 2;
  const [least, most] = [lowest - padding, highest + padding];
  const step = TICK_STEPS.find((each) => (most - least) / each < MOST_TICKS) ?? most - least;
  const [low, high] = [Math.floor(least / step) * step, (Math.floor(most / step) + 1) * step];
  const [hasEqual, hasNone] = [Infinity, -Infinity].map((end) => snrs.includes(end));
  const [top, bottom] = [TOP + (hasEqual ? LANE : 0), height - BOTTOM - (hasNone ? LANE : 0)];
  const yOf = (snr) =>
    clamp(bottom - ((snr - low) / (high - low)) * (bottom - top), TOP, height - BOTTOM);
  const count = Math.round((high - low) / step) + 1;
  const values = Array.from({ length: count }, (_, at) => low + at * step);
  const ticks = values.map((value) => [value, `${value} dB`]);
  if (hasEqual) ticks.push([Infinity, "equal"]);
  if (hasNone) ticks.push([-Infinity, "none"]);
  return { yOf, ticks };
}

const path = (kind, d) => svgElement("path", { class: kind, d });
const label = (text, x, y, anchor) => svgElement("text", { x, y, "text-anchor": anchor }, text);
const xIn = (event) => event.clientX - plot.getBoundingClientRect().left;

plot.onpointermove = plot.onpointerleave = (event) => {
  pointer = event.type === "pointermove" ? xIn(event) : null;
  redraw();
};

// The handle that widens the list.
import { $ } from "../dom.js";
import { clamp } from "../plane.js";

const KEY = "tensorside-list-width";
const LEAST_PIXELS = 200;
const STEP_PIXELS = 40;

const handle = $("#list-width");

function setWidth(wanted) {
  const pixels = Math.round(clamp(wanted, LEAST_PIXELS, innerWidth / 2));
  document.body.style.setProperty("--list-width", `${pixels}px`);
  handle.ariaValueNow = pixels;
  localStorage.setItem(KEY, pixels);
}

handle.onpointerdown = (event) => {
  event.preventDefault();
  handle.setPointerCapture(event.pointerId);
};
handle.onpointermove = ({ pointerId, clientX }) =>
  handle.hasPointerCapture(pointerId) && setWidth(clientX);
handle.onkeydown = ({ key }) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (direction) setWidth($("nav").offsetWidth + direction * STEP_PIXELS);
};
if (localStorage.getItem(KEY)) setWidth(Number(localStorage.getItem(KEY)));

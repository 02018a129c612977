// The image, the boxes over it, and pointer input. Boxes and points are in image pixels.

import { $, createElement } from "./dom.js";

const CLICK_TOLERANCE = { mouse: 6, touch: 16, pen: 10 }; // screen pixels; a longer move is a drag
const HOVER_DELAY_MS = 80;
const THUMBNAIL_SIDE = 96;
let imageSize = null; // null until the image is open, and pointer input is ignored meanwhile
let pressEvent = null;
let hoverTimer = null;

export function showImage(url, name) {
  Object.assign($("photo"), { src: url, alt: name });
}

export function setImageSize(size) {
  [imageSize, pressEvent] = [size, null];
  highlightBox(null);
}

/** Each of `items` has a box, a kind and optionally a label. */
export function drawBoxes(items) {
  highlightBox(null);
  $("boxes").replaceChildren(
    ...items.map(({ box, kind, label }) =>
      positionBox(createElement("div", { className: `box ${kind}` }, label && createElement("span", { dir: "auto" }, label)), box),
    ),
  );
}

export function showOverlay(url) {
  $("overlay").hidden = !url;
  if (url && $("overlay").src !== url) $("overlay").src = url;
}

/** Outline `box`, or nothing if it is null, and cancel any pending hover preview. */
function highlightBox(box) {
  clearTimeout(hoverTimer);
  hoverTimer = null;
  $("highlight").hidden = !box;
  if (box) positionBox($("highlight"), box);
}

/** Return a button that outlines `box` while it has the pointer or the focus. */
export function createBoxButton(box, properties, ...children) {
  const [show, hide] = [() => highlightBox(box), () => highlightBox(null)];
  const events = { onpointerenter: show, onfocus: show, onpointerleave: hide, onblur: hide };
  return createElement("button", { type: "button", ...events, ...properties }, ...children);
}

/** Return a square canvas with the crop of `box`, centered and undistorted. */
export function createThumbnail(box) {
  const [photo, side] = [$("photo"), THUMBNAIL_SIDE];
  const canvas = createElement("canvas", { width: side, height: side });
  const paint = () => {
    const [x, y, right, bottom] = box.map((value) => (value * photo.naturalWidth) / imageSize[0]);
    const [width, height] = [right - x, bottom - y];
    const size = [width, height].map((length) => (length * side) / Math.max(width, height));
    const origin = size.map((length) => (side - length) / 2);
    canvas.getContext("2d").drawImage(photo, x, y, width, height, ...origin, ...size);
  };
  photo.decode().then(() => canvas.isConnected && paint(), () => {}); // rejects if the image changes
  return canvas;
}

function positionBox(node, box) {
  const [left, top, right, bottom] = box.map((value, i) => clamp(value / imageSize[i % 2]) * 100);
  Object.assign(node.style, {
    left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%`,
  });
  // The label extends towards the wider side, and wraps at the image's edge.
  const extendsLeft = right > 100 - left;
  node.style.setProperty("--label-width", `${extendsLeft ? right : 100 - left}cqw`);
  node.classList.toggle("label-left", extendsLeft);
  node.classList.toggle("label-inside", top < 20);
  return node;
}

const clamp = (fraction) => Math.min(1, Math.max(0, fraction));

function toImagePoint({ clientX, clientY }) {
  const { left, top, width, height } = $("photo").getBoundingClientRect();
  return [clamp((clientX - left) / width) * imageSize[0], clamp((clientY - top) / height) * imageSize[1]];
}

const isClick = (from, to) =>
  Math.hypot(to.clientX - from.clientX, to.clientY - from.clientY) < (CLICK_TOLERANCE[to.pointerType] ?? CLICK_TOLERANCE.mouse);

/** Return the box between two pointer events, or null for a line. */
function getDraggedBox(from, to) {
  const thickness = Math.min(Math.abs(to.clientX - from.clientX), Math.abs(to.clientY - from.clientY));
  if (thickness < CLICK_TOLERANCE.mouse) return null;
  const [[x0, y0], [x1, y1]] = [toImagePoint(from), toImagePoint(to)];
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map(Math.round);
}

/** A touch draws only after the Draw button is pressed; otherwise it scrolls the page. */
function setTouchDrawing(isEnabled) {
  $("draw").ariaPressed = isEnabled;
  $("frame").classList.toggle("drawing", isEnabled);
}

const canDraw = (event) => event.pointerType === "mouse" || $("frame").classList.contains("drawing");

/** `onHover(point)` resolves to the box that `onClick(point)` would select. */
export function bindPointer({ onClick, onDrag, onHover }) {
  const frame = $("frame");
  let previousHover = Promise.resolve();
  const scheduleHover = (point) => {
    clearTimeout(hoverTimer);
    const timer = (hoverTimer = setTimeout(() => {
      // Chained, so that at most one preview is in the server's queue.
      previousHover = previousHover.then(async () => {
        const box = timer === hoverTimer && (await onHover(point));
        if (timer === hoverTimer) highlightBox(box);
      });
    }, HOVER_DELAY_MS));
  };
  $("draw").onclick = () => setTouchDrawing(!frame.classList.contains("drawing"));
  frame.onpointerdown = (event) => {
    if (!imageSize || event.button !== 0 || !event.isPrimary) return;
    pressEvent = event;
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    if (!imageSize || !event.isPrimary) return;
    if (pressEvent && canDraw(event)) highlightBox(getDraggedBox(pressEvent, event));
    else if (event.pointerType !== "touch") scheduleHover(toImagePoint(event));
  };
  frame.onpointerup = (event) => {
    if (!pressEvent || !event.isPrimary) return;
    const from = pressEvent;
    const box = canDraw(event) && getDraggedBox(from, event);
    pressEvent = null;
    setTouchDrawing(false);
    if (isClick(from, event)) onClick(toImagePoint(from));
    else if (box) onDrag(box);
  };
  frame.onpointerleave = frame.onpointercancel = () => {
    pressEvent = null;
    highlightBox(null);
  };
}

$("photo").onload = ({ target }) =>
  $("frame").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);

// The wheel, dragging, pinching and clicks on the timeline.

import { getElement, showNotice } from "../dom.js";
import { clamp, findLanes, getAxisBox, requestDraw, setCursor, setView, store } from "./store.js";
import { describeSpansAt, getHitSeconds } from "./timeline.js";

const MIN_DRAG_PIXELS = 5;
const ZOOM_PER_WHEEL_PIXEL = 0.003;
const MAX_BEAT_SNAP_SECONDS = 2;
/** By pointer id: the `time` under it when the gesture began, its `startX` then, and its current `x`. */
const pointers = new Map();
let mode = "click";

const getFraction = (x) => (x - getAxisBox().left) / getAxisBox().width;
const getTime = (x) => clamp(store.start + getFraction(x) * (store.end - store.start), 0, store.recording.duration);

/** Multiply the shown duration by `factor`, around the cursor if that is in view. */
export function zoomView(factor) {
  const { start, end, cursor } = store;
  setView(cursor !== null && start <= cursor && cursor <= end ? cursor : (start + end) / 2, factor * (end - start));
}

/** Move the view by `fraction` of its width. */
export const panView = (fraction) => setView(store.start + fraction * (store.end - store.start), undefined, 0);

function handleWheel(event) {
  if (!event.target.matches("canvas")) return;
  event.preventDefault();
  const [deltaX, deltaY] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
  if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) return panView((deltaX || deltaY) / getAxisBox().width);
  setView(getTime(event.clientX), (store.end - store.start) * Math.exp(ZOOM_PER_WHEEL_PIXEL * deltaY), getFraction(event.clientX));
}

function handlePointerDown({ target, pointerId, clientX, button }) {
  if (!target.matches("canvas") || button) return;
  target.setPointerCapture(pointerId);
  document.activeElement.blur();
  pointers.set(pointerId, { x: clientX, startX: clientX, time: getTime(clientX) });
  mode = pointers.size > 1 ? "pan" : "click";
}

function handlePointerMove({ target, pointerId, clientX, shiftKey }) {
  if (!pointers.has(pointerId)) {
    if (target.dataset.lane) target.title = describeSpansAt(+target.dataset.lane, getTime(clientX));
    return;
  }
  pointers.get(pointerId).x = clientX;
  const [first, second] = pointers.values();
  if (mode === "click" && Math.abs(first.x - first.startX) >= MIN_DRAG_PIXELS) mode = shiftKey || store.isSelecting ? "select" : "pan";
  if (mode === "select") {
    store.selection = [first.time, getTime(clientX)];
    requestDraw();
  } else if (mode === "pan") {
    // With two fingers, the time that each first touched stays under it.
    const seconds = second && Math.abs((second.time - first.time) / (getFraction(second.x) - getFraction(first.x)));
    setView(first.time, seconds || undefined, getFraction(first.x));
  }
}

/** Place the cursor, on a beat if one is under the pointer. A click on a heart lane selects it for editing. */
function handleClick(index, time, isTouch) {
  const lane = store.recording.lanes[index];
  if (lane?.has_beats) [store.heartLane] = findLanes((other) => other.source === lane.source && other.column === lane.column);
  const radius = Math.min(getHitSeconds() * (isTouch ? 2 : 1), MAX_BEAT_SNAP_SECONDS);
  const beats = (store.laneData.get(index)?.beats ?? []).map(([t]) => t).filter((t) => Math.abs(t - time) <= radius);
  setCursor(beats.sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0] ?? time);
  const labels = isTouch && describeSpansAt(index, time);
  if (labels) showNotice(labels);
}

function handlePointerEnd({ type, target, pointerId, pointerType, clientX }) {
  if (!pointers.delete(pointerId)) return;
  if (mode === "click" && type === "pointerup") handleClick(+target.dataset.lane, getTime(clientX), pointerType === "touch");
  if (mode === "select") store.isSelecting = false;
  requestDraw();
}

/** Listen for gestures on the timeline. */
export function setUpGestures() {
  const timeline = getElement("timeline");
  timeline.addEventListener("wheel", handleWheel, { passive: false });
  timeline.onpointerdown = handlePointerDown;
  timeline.onpointermove = handlePointerMove;
  timeline.onpointerup = timeline.onpointercancel = handlePointerEnd;
}

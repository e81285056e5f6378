// The page's state, and the requests that keep it current. Times are seconds from the recording's first sample.

import { sendRequest } from "../api.js";
import { getElement } from "../dom.js";

const MIN_VIEW_SECONDS = 0.2;
const MAX_PIXELS = 4096;
const REQUEST_TIMEOUT = 300;

export const fileName = new URLSearchParams(location.search).get("file");
export const store = {
  /** The replies to "describe" and "state", which study/review/session.py defines. */
  recording: null,
  sidecar: null,
  start: 0,
  end: 1,
  cursor: null,
  /** The two ends of the selected span, in either order. */
  selection: null,
  isSelecting: false,
  /** The index of the lane whose beats are edited. */
  heartLane: null,
  /** By the index of a lane, the last reply to "view". */
  laneData: new Map(),
};

/** Send `command` for this recording, and repeat it while the recording is being opened. */
export async function sendCommand(command, body = {}) {
  const route = `recordings/${encodeURIComponent(fileName)}/${command}`;
  return (await sendRequest(route, body, REQUEST_TIMEOUT)) ?? sendCommand(command, body);
}

/** Show `error` until the next poll succeeds, or clear the banner. */
export function showBanner(error) {
  Object.assign(getElement("banner"), { hidden: !error, textContent: error?.message ?? "" });
}

/** Return a function that runs `task`. Calls during a run cause one more run after it, so requests never pile up. */
export function coalesceCalls(task) {
  let [previous, next] = [Promise.resolve(), null];
  const runTask = () => ((next = null), task().catch(showBanner));
  return () => (next ??= previous = previous.then(runTask));
}

const drawCallbacks = [];
let isDrawPending = false;

/** Call `callback` in each frame that `requestDraw` causes. */
export const addDrawCallback = (callback) => drawCallbacks.push(callback);

/** Draw the page in the next frame. */
export function requestDraw() {
  if (isDrawPending) return;
  isDrawPending = true;
  requestAnimationFrame(() => {
    isDrawPending = false;
    for (const callback of drawCallbacks) callback();
  });
}

/** Return the indices of the lanes for which `predicate` holds. */
export const findLanes = (predicate) => store.recording.lanes.flatMap((lane, index) => (predicate(lane) ? [index] : []));
/** Return the box of the time axis, whose horizontal extent all lanes share. */
export const getAxisBox = () => document.querySelector("#axis canvas").getBoundingClientRect();
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Return the indices of a latitude and a longitude of one source, or an empty array. */
export function findPositionLanes() {
  for (const latitude of findLanes((lane) => lane.position === "latitude")) {
    const { source } = store.recording.lanes[latitude];
    const [longitude] = findLanes((lane) => lane.position === "longitude" && lane.source === source);
    if (longitude) return [latitude, longitude];
  }
  return [];
}

/** Fetch the shown lanes for the current range. Until they arrive, the previous data is drawn at the new scale. */
export const fetchView = coalesceCalls(async () => {
  const lanes = [...new Set([...findLanes((lane) => lane.is_shown), ...findPositionLanes()])];
  const pixel_count = clamp(Math.round(getAxisBox().width), 1, MAX_PIXELS);
  const replies = await sendCommand("view", { start: store.start, end: store.end, pixel_count, lanes });
  store.laneData = new Map(lanes.map((lane, index) => [lane, replies[index]]));
  requestDraw();
});

/** Show `seconds` of the recording, with `time` at `fraction` of the width as far as its ends allow. */
export function setView(time, seconds = store.end - store.start, fraction = 0.5) {
  const duration = Math.max(store.recording.duration, MIN_VIEW_SECONDS);
  const length = clamp(seconds, MIN_VIEW_SECONDS, duration);
  store.start = clamp(time - fraction * length, 0, duration - length);
  store.end = store.start + length;
  requestDraw();
  fetchView();
}

/** Move the cursor to `time`, and the view too if that is outside it. */
export function setCursor(time) {
  store.cursor = clamp(time, 0, store.recording.duration);
  if (store.cursor < store.start || store.cursor > store.end) setView(store.cursor);
  requestDraw();
}

/** Format `seconds` as M:SS or H:MM:SS, with `decimals` digits after the point. */
export function formatTime(seconds, decimals = 0) {
  const total = +Math.max(seconds, 0).toFixed(decimals);
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const rest = (total % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

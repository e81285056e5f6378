// The buttons and their keys.

import { createElement, getElement, showNotice } from "../dom.js";
import { addSpan, applyLastChange, editBeat, redoStack, undoStack } from "./edits.js";
import { panView, zoomView } from "./gestures.js";
import { addDrawCallback, findLanes, formatTime, getAxisBox, requestDraw, setCursor, setView, store } from "./store.js";
import { createRows } from "./timeline.js";

const BEAT_VIEW_SECONDS = 10;
const TIME_TOLERANCE = 1e-4;
const CURSOR_STEP_PIXELS = 4;
const EDIT_BUTTONS = ["add-beat", "remove-beat", "mark-beat", "add-label", "exclude"];

const getDoubtfulTimes = () => store.sidecar?.doubtful[store.heartLane] ?? [];

/** Move the cursor to the next doubtful beat in `direction`, 1 or -1. After the last comes the first. */
function jumpToDoubtfulBeat(direction) {
  const times = direction > 0 ? getDoubtfulTimes() : getDoubtfulTimes().toReversed();
  const time = times.find((t) => direction * (t - (store.cursor ?? store.start)) > TIME_TOLERANCE) ?? times[0];
  setView(time, Math.min(store.end - store.start, BEAT_VIEW_SECONDS));
  setCursor(time);
}

function editBeatAtCursor(action) {
  if (store.cursor !== null && store.start <= store.cursor && store.cursor <= store.end) editBeat(action);
  else showNotice("First click the heart signal where the beat is.", true);
}

function checkSelection() {
  const hasSelection = Boolean(store.selection) && store.selection[0] !== store.selection[1];
  if (!hasSelection) showNotice("First press Select, and drag across the timeline.", true);
  return hasSelection;
}

function addLabel(event) {
  event.preventDefault();
  const input = getElement("label");
  if (!checkSelection()) return;
  if (!input.value.trim()) return input.focus();
  addSpan("intervals", { label: input.value.trim() });
  input.blur();
}

/** Move the selection's end `index`, 0 or 1, to the cursor. */
function moveSelectionEnd(index) {
  if (store.cursor !== null) store.selection = (store.selection ?? [store.cursor, store.cursor]).with(index, store.cursor);
}

function moveCursor(direction) {
  const step = (CURSOR_STEP_PIXELS * (store.end - store.start)) / getAxisBox().width;
  setCursor((store.cursor ?? (store.start + store.end) / 2) + direction * step);
}

const BUTTON_ACTIONS = {
  "undo": () => applyLastChange(undoStack, redoStack),
  "redo": () => applyLastChange(redoStack, undoStack),
  "previous-doubtful": () => jumpToDoubtfulBeat(-1),
  "next-doubtful": () => jumpToDoubtfulBeat(1),
  "add-beat": () => editBeatAtCursor("add"),
  "remove-beat": () => editBeatAtCursor("remove"),
  "mark-beat": () => editBeatAtCursor("ectopic"),
  "select-span": () => (store.isSelecting = !store.isSelecting),
  "exclude": () => checkSelection() && addSpan("exclusions", { channel: getElement("exclusion-scope").value }),
  "zoom-out": () => zoomView(2),
  "zoom-in": () => zoomView(0.5),
  "zoom-all": () => setView(0, Infinity),
};
/** By key: the id of the button that it presses, or a function. */
const KEY_ACTIONS = {
  "ctrl+z": "undo", "ctrl+shift+z": "redo", "ctrl+y": "redo", "p": "previous-doubtful", "n": "next-doubtful",
  "a": "add-beat", "r": "remove-beat", "e": "mark-beat", "s": "select-span", "x": "exclude",
  "-": "zoom-out", "+": "zoom-in", "=": "zoom-in", "0": "zoom-all", "?": "show-help",
  "l": () => getElement("label").select(),
  "[": () => moveSelectionEnd(0),
  "]": () => moveSelectionEnd(1),
  "escape": () => Object.assign(store, { selection: null, isSelecting: false }),
  "arrowleft": () => panView(-0.2),
  "arrowright": () => panView(0.2),
  "shift+arrowleft": () => moveCursor(-1),
  "shift+arrowright": () => moveCursor(1),
  "home": () => setView(0),
  "end": () => setView(store.recording.duration),
};

function handleKey(event) {
  if (getElement("help").open) return;
  if (event.target.matches("input:not([type=checkbox]), select")) return event.key === "Escape" && event.target.blur();
  // Some layouts need AltGr, which sets both Ctrl and Alt, for brackets.
  const hasControl = (event.ctrlKey && !event.altKey) || event.metaKey;
  if (event.altKey && !"[]".includes(event.key)) return;
  const [prefix, key] = [hasControl ? "ctrl+" : "", event.key.toLowerCase()];
  const action = (event.shiftKey && KEY_ACTIONS[`${prefix}shift+${key}`]) || KEY_ACTIONS[prefix + key];
  if (!action) return;
  event.preventDefault();
  if (event.repeat && EDIT_BUTTONS.includes(action)) return;
  drawToolbar();
  if (typeof action === "string") getElement(action).click();
  else action();
  requestDraw();
}

function drawToolbar() {
  const [times, isReadOnly] = [getDoubtfulTimes(), Boolean(store.recording.read_only_reason)];
  const position = times.findIndex((time) => store.cursor !== null && Math.abs(time - store.cursor) <= TIME_TOLERANCE) + 1;
  getElement("doubtful-count").textContent = `${position ? `${position} of ` : ""}${times.length} doubtful`;
  getElement("previous-doubtful").disabled = getElement("next-doubtful").disabled = !times.length;
  for (const id of EDIT_BUTTONS) getElement(id).disabled = isReadOnly || (id.endsWith("beat") && store.heartLane === null);
  getElement("label").disabled = isReadOnly;
  Object.assign(getElement("undo"), { hidden: isReadOnly, disabled: !undoStack.length });
  Object.assign(getElement("redo"), { hidden: isReadOnly, disabled: !redoStack.length });
  getElement("heart-lane").value = store.heartLane;
  getElement("select-span").ariaPressed = store.isSelecting;
  const ends = store.selection?.toSorted((a, b) => a - b).map((time) => formatTime(time, 1));
  getElement("selection-text").textContent = ends?.join(" to ") ?? (store.isSelecting ? "Drag across a lane." : "");
}

/** Fill the toolbar for the store's recording, and listen for its keys. */
export function setUpToolbar() {
  const { lanes } = store.recording;
  const heartLanes = findLanes((lane) => lane.has_beats && lane.type === "signal");
  store.heartLane = heartLanes[0] ?? null;
  getElement("beat-tools").hidden = document.querySelector(".beat-key").hidden = !heartLanes.length;
  getElement("heart-lane").append(...heartLanes.map((value) => createElement("option", { value }, lanes[value].title)));
  getElement("heart-lane").onchange = ({ target }) => {
    store.heartLane = +target.value;
    lanes[store.heartLane].is_shown = true;
    target.blur();
    createRows();
  };
  const scopes = Map.groupBy(lanes.filter((lane) => lane.type === "signal"), (lane) => lane.exclusion_key);
  const createScope = ([value, group]) => createElement("option", { value }, `Only ${group.length > 1 ? value : group[0].title}`);
  getElement("exclusion-scope").append(createElement("option", { value: "" }, "All signals"), ...[...scopes].map(createScope));
  getElement("exclusion-scope").onchange = ({ target }) => target.blur();
  for (const [id, action] of Object.entries(BUTTON_ACTIONS)) getElement(id).onclick = () => (action(), requestDraw());
  getElement("span-tools").onsubmit = addLabel;
  addEventListener("keydown", handleKey);
  addDrawCallback(drawToolbar);
}

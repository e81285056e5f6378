// Edits, undo and redo, and the list of corrections. The server's sidecar is the only copy of what is saved.

import { createElement, getElement, showNotice } from "../dom.js";
import { fetchMeasures } from "./measures.js";
import { coalesceCalls, fetchView, formatTime, requestDraw, sendCommand, setView, showBanner, store } from "./store.js";
import { getHitSeconds } from "./timeline.js";

const MAX_LISTED_SPANS = 500;
/** Changes as study/review/changes.py defines them. Each entry is the one that reverses an earlier change. */
export const [undoStack, redoStack] = [[], []];
let [queue, pendingCount] = [Promise.resolve(), 0];
addEventListener("beforeunload", (event) => pendingCount && event.preventDefault());

/** Fetch the corrections and, if this tab or any other editor has changed them, all that depends on them. */
export const fetchSidecar = coalesceCalls(async () => {
  const sidecar = await sendCommand("state", { revision: store.sidecar?.revision ?? "" });
  const isRecovering = !getElement("banner").hidden;
  showBanner(null);
  if (sidecar.doubtful) {
    store.sidecar = sidecar;
    drawCorrections();
    requestDraw();
  }
  if (sidecar.doubtful || isRecovering) {
    fetchView();
    fetchMeasures();
  }
});

/** Run `save` after all earlier edits, and show whether it succeeded. */
function enqueueEdit(save) {
  const status = getElement("save-status");
  pendingCount++;
  status.textContent = "Saving…";
  queue = queue.then(async () => {
    const error = await save().then(() => null, (error) => error);
    if (error) showNotice(`Not saved: ${error.message}`, true);
    pendingCount--;
    await fetchSidecar();
    if (!pendingCount) status.textContent = error ? "✕ The last edit was not saved" : "✓ Saved";
    requestDraw();
  });
}

const reverseChange = ({ added, removed }) => ({ added: removed, removed: added });

function saveEdit(command, body, onSaved) {
  enqueueEdit(async () => {
    undoStack.push(reverseChange(await sendCommand(command, body)));
    redoStack.length = 0;
    getElement("notices").replaceChildren();
    onSaved?.();
  });
}

/** Apply the last change of `source`, show where it is, and push its reverse on `destination`. */
export function applyLastChange(source, destination) {
  enqueueEdit(async () => {
    if (!source.length) return;
    const change = source.pop();
    try {
      await sendCommand("change", change);
    } catch (error) {
      // After a refusal the change stays impossible, and would block all earlier ones.
      if (error.constructor !== Error) source.push(change);
      throw error;
    }
    destination.push(reverseChange(change));
    const [item] = [change.added, change.removed].flatMap(({ beats, exclusions, intervals }) => [...beats, ...exclusions, ...intervals]);
    if ((item.time ?? item.end) < store.start || (item.time ?? item.start) > store.end) setView(item.time ?? item.start);
  });
}

/** Add, remove or mark the beat at the cursor. `action` is "add", "remove" or "ectopic". */
export const editBeat = (action) => saveEdit("edit-beat", { lane: store.heartLane, time: store.cursor, action, precision: getHitSeconds() });

/** Add the selected span, with `fields`, to the sidecar's `list`: "exclusions" or "intervals". */
export function addSpan(list, fields) {
  const { selection } = store;
  const [start, end] = [Math.min(...selection), Math.max(...selection)].map((time) => +time.toFixed(3));
  saveEdit("change", { added: { [list]: [{ start, end, ...fields }] } }, () => {
    if (store.selection === selection) store.selection = null;
  });
}

function createSpanRow([list, span]) {
  const text = span.label ?? `Excluded: ${span.channel ?? "all signals"}${span.reason ? ` (${span.reason})` : ""}`;
  const times = `${formatTime(span.start, 1)} to ${formatTime(span.end, 1)}`;
  function showSpan(event) {
    event.preventDefault();
    setView((span.start + span.end) / 2, 1.5 * (span.end - span.start));
  }
  const onclick = () => saveEdit("change", { removed: { [list]: [span] } });
  const disabled = Boolean(store.recording.read_only_reason);
  return createElement("tr", createElement("td", text), createElement("td", createElement("a", { href: "#", onclick: showSpan }, times)),
    createElement("td", createElement("button", { onclick, disabled, ariaLabel: `Delete ${text}` }, "Delete")));
}

function drawCorrections() {
  const count = store.sidecar.beat_edit_count;
  const spans = ["intervals", "exclusions"].flatMap((list) => store.sidecar[list].map((span) => [list, span]));
  spans.sort(([, a], [, b]) => a.start - b.start);
  const summary = count ? `${count} corrected beat${count > 1 ? "s" : ""}` : !spans.length && "None yet.";
  getElement("corrections").replaceChildren(createElement("p.note", summary), createElement("table", spans.slice(0, MAX_LISTED_SPANS).map(createSpanRow)),
    createElement("p.note", spans.length > MAX_LISTED_SPANS && `The first ${MAX_LISTED_SPANS} of ${spans.length} spans are listed.`));
}

// Recording and markers. The state shown is always the daemon's own, never that of the last click.

import { describeUnrecorded, enqueueRequest, enqueueTimedText, MAX_DELAY_SECONDS, reportFailure } from "./api.js";
import { createElement, formatDuration, formatSize, getElement, ignoreDoubleClicks, setChildren, showNotice } from "./dom.js";
import { getRecordingFile, isLive, isRecording, isReplay, listSources, store, watchRecordingChange } from "./store.js";

const MAX_FAILED_MARKERS = 20;
const START_TIMEOUT_MS = 3000;

const [recordForm, markerForm, stopDialog] = ["record", "marking", "confirm"].map(getElement);
const markerField = markerForm.elements.text;
/** Start is ignored until this time, or until the page shows the recording. */
let startBlockedUntil = 0;
/** The recording that the open Stop dialog means, or null for one that has no file. */
let fileToStop = null;
/** The `time` and recording `file` at which typing of the marker began. */
let markerOrigin = null;

/** Return the prefix for the duration of a resumed recording, whose `seconds` and `bytes` cover only its last part. */
const formatPart = (record) => (record.part_index ? `part ${record.part_index + 1}: ` : "");
const createOrigin = (event) => ({ time: event.timeStamp, file: getRecordingFile() });

async function sendMarker(text, { time, file }) {
  const quoted = `“${text.replace(/^(.{80}).+/su, "$1…")}”`;
  const lateSeconds = (performance.now() - time) / 1000 - MAX_DELAY_SECONDS;
  const reply = await reportFailure(`${quoted} was not marked`, enqueueTimedText("mark", text, time, { file }));
  if (!reply) store.failedMarkers = [...store.failedMarkers, { source: "operator", label: text, failed: true, receivedAt: time }].slice(-MAX_FAILED_MARKERS);
  else if (!reply.recorded) showNotice(`${quoted} ${describeUnrecorded(reply)}`, true, watchRecordingChange());
  else if (lateSeconds > 0) showNotice(`Marked ${quoted} ${Math.ceil(lateSeconds)} s late: a marker is dated back by at most ${MAX_DELAY_SECONDS} s.`, true);
  else showNotice(`Marked ${quoted}.`);
  return reply;
}

ignoreDoubleClicks(recordForm);
ignoreDoubleClicks(getElement("stop"));

recordForm.onsubmit = async (event) => {
  event.preventDefault();
  if (performance.now() < startBlockedUntil) return;
  startBlockedUntil = Infinity;
  document.activeElement.blur(); // Enables the hot keys again.
  const labels = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
  const reply = await reportFailure("Start", enqueueRequest("start-recording", () => labels));
  startBlockedUntil = reply ? performance.now() + START_TIMEOUT_MS : 0;
  const shownAt = performance.now();
  for (const warning of reply?.warnings ?? []) {
    const isCleared = () => {
      const source = listSources().find(([name]) => warning.startsWith(`source ${name} is `));
      return source ? source[1].valid : warning === reply.reason && store.health.record.valid;
    };
    // A health report from before the reply cannot resolve it.
    showNotice(`Recording, but ${warning}.`, true, () => isLive() && store.health.receivedAt > shownAt && (getRecordingFile() !== reply.file || isCleared()));
  }
};

getElement("stop").onclick = () => {
  const { file, participant, task } = store.health.record;
  fileToStop = file ?? null;
  setChildren(stopDialog.querySelector("p"), file ? `Stop the recording of ${participant} (${task})?` : "Stop trying to record?");
  stopDialog.returnValue = "";
  stopDialog.showModal();
};

stopDialog.onclose = async () => {
  if (stopDialog.returnValue !== "stop") return;
  const file = fileToStop;
  const reply = await reportFailure("Stop", enqueueRequest("stop-recording", () => ({ file })));
  if (!reply) return;
  const summary = `Saved ${formatPart(reply)}${formatDuration(reply.seconds)} (${formatSize(reply.bytes)})`;
  if (reply.warnings.length) showNotice(`${summary}, but ${reply.warnings.join("; ")}.`, true, () => isRecording() && getRecordingFile() !== file);
  else showNotice(`${summary}. Its debrief is under Flights.`);
};

markerField.oninput = (event) => (markerOrigin ??= createOrigin(event));
markerField.onblur = () => markerField.value || (markerOrigin = null);

markerForm.onsubmit = async (event) => {
  event.preventDefault();
  const [text, origin] = [markerField.value, markerOrigin ?? createOrigin(event)];
  [markerField.value, markerOrigin] = ["", null];
  markerField.blur();
  if ((await sendMarker(text, origin)) || markerField.value) return;
  // If its recording has ended, a second Enter marks the text in the present one.
  [markerField.value, markerOrigin] = [text, origin.file === getRecordingFile() ? origin : null];
};

// A held Enter would click the focused button at each repeat.
addEventListener("keydown", (event) => {
  if (!event.repeat || event.key !== "Enter") return;
  event.preventDefault();
  event.stopPropagation();
}, true);

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea");
  if (event.target === markerField && event.key === "Escape") markerField.value = "";
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.repeat || event.ctrlKey || event.altKey || event.metaKey) return;
  // The form is only in the operator's views. The others are the participant's.
  if (!markerForm.checkVisibility() || document.querySelector("dialog[open]")) return;
  const text = /^[1-9]$/.test(event.key) && store.markers[event.key - 1];
  if (text) sendMarker(text, createOrigin(event));
  else if (event.key.toLowerCase() === "m") {
    markerOrigin = (markerField.value && markerOrigin) || createOrigin(event);
    markerField.focus();
  } else return;
  event.preventDefault();
});

/** Return the badge's CSS class, its title, and the progress of a running recording. */
function describeRecorder(record) {
  if (!store.online) return ["unknown", "? Recording unknown"];
  if (isReplay()) return ["wait", "▶ Replay"];
  if (!record.recording) return record.state === "failed" ? ["no", "✕ Recording failed"] : ["wait", "○ Not recording"];
  const progress = ` ${formatPart(record)}${formatDuration(record.seconds)} · ${record.participant} · ${record.task} · ${formatSize(record.bytes)}`;
  return record.valid ? ["on", "● Recording", progress] : ["no", "✕ Recording at risk", progress];
}

/** Update the recording badge, the window title, the recording controls and the hot keys. */
export function drawControls() {
  const record = store.health?.record;
  const [state, title, progress] = describeRecorder(record);
  getElement("recording").className = `badge ${state}`;
  setChildren(getElement("recording"), title, progress);
  document.title = `${title} · pilotd`;
  getElement("record").hidden = isRecording();
  // The daemon retries a failed recording until it is stopped.
  getElement("stop").hidden = !(isRecording() || (isLive() && record.state === "failed"));
  if (isRecording()) startBlockedUntil = 0;
  if (stopDialog.open && isLive() && (getElement("stop").hidden || fileToStop !== (record.file ?? null))) {
    stopDialog.close("");
    showNotice("That recording has already ended.");
  }
  recordForm.firstElementChild.disabled = !isLive();
  // The text field stays enabled, or the keys of a marker that is being typed would act as hot keys.
  markerForm.lastElementChild.lastElementChild.disabled = !isLive();
  const markerBar = getElement("flights").hidden ? recordForm.parentElement : getElement("flight-markers");
  if (markerForm.parentElement !== markerBar) markerBar.append(markerForm);
  setChildren(getElement("hot-keys"), store.markers.map((text, index) =>
    createElement("button", { type: "button", disabled: !isLive(), title: `Mark “${text}”`, onclick: (event) => sendMarker(text, createOrigin(event)) },
      createElement("kbd", index + 1), ` ${text}`)));
}

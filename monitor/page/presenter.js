// The warning presenter. It runs on animation frames, so an onset is marked only when it is actually drawn.

import { basePath, reportFailure, sendRequest } from "./api.js";
import { createElement, createTable, getElement, setChildren, showNotice } from "./dom.js";
import { listEyeTrackers } from "./gaze.js";
import { loadPreferences, persistFields } from "./preferences.js";
import { getSessionKey, sendMarker } from "./presenter-markers.js";
import { getRecordingFile, isLive, isRecording, listSources } from "./store.js";
import { getSourceStatus } from "./tiles.js";

const [FLICKER_ON_SECONDS, FLICKER_OFF_SECONDS] = [1, 0.5];
const [BEEP_SECONDS, BEEP_HZ] = [0.35, 1000];
const [ANNOUNCEMENT_LEAD_MS, LEASE_RENEWAL_MS, RESULTS_REFRESH_MS] = [1000, 1000, 1000];

const [form, overlay, warningText, endButton] = ["presenter", "overlay", "warning", "end-run"].map(getElement);
let [run, audio, isStarting] = [null, null, false];
let [lastRun, resultsFetchedAt] = [null, -Infinity];

const waitForFrame = () => new Promise(requestAnimationFrame);
const randomizeSeed = () => (form.elements.seed.value = Math.floor(Math.random() * 1e6));
randomizeSeed();
drawAreas(loadPreferences(form.id).area ?? "");
persistFields(form, ["text", "area", "place", "repeats", "seconds", "shortest", "longest"]);

function playBeeps(seconds) {
  for (let start = 0; start < seconds; start += 2 * BEEP_SECONDS) {
    const tone = new OscillatorNode(audio, { frequency: BEEP_HZ });
    tone.connect(new GainNode(audio, { gain: 0.3 })).connect(audio.destination);
    tone.start(audio.currentTime + start);
    tone.stop(audio.currentTime + Math.min(start + BEEP_SECONDS, seconds));
  }
}

/** Call this from a click handler, since a browser allows sound only after a user gesture. */
function enableAudio() {
  audio ??= new AudioContext();
  audio.resume();
}

/** Send a marker of the run that also concerns the warning on the display, if there is one. */
const markRun = (text, time) => run && sendMarker(run, text, { time, warning: run.activeWarning });

async function showWarning(warning, { seconds, area }) {
  const { coding } = warning;
  const onset = await waitForFrame();
  run.activeWarning = warning;
  warningText.hidden = false;
  if (coding.includes("sound")) playBeeps(seconds);
  markRun(`warning${area && `:${area}`}`, onset);
  markRun(`coding:${coding}`, performance.now());
  if (!document.hasFocus()) markRun("presenter-blur");
  // It stays for its full duration even when acknowledged, or its end would leak the label into the gaze data.
  for (let t = 0; t < seconds; t = ((await waitForFrame()) - onset) / 1000) {
    warningText.hidden = coding.includes("flicker") && t % (FLICKER_ON_SECONDS + FLICKER_OFF_SECONDS) >= FLICKER_ON_SECONDS;
  }
  warningText.hidden = true;
  markRun("warning-end");
  run.activeWarning = null;
}

/** A run also ends when its session's recording stops, and a practice run when a recording starts. */
const isRunOver = () => (run.isStopping ||= isLive() && getSessionKey() !== run.session);

async function waitUntil(time) {
  while (!isRunOver() && (await waitForFrame()) < time);
}

async function presentWarnings(plan, settings) {
  // Backdating could reorder markers, so each of these is confirmed before the next is dated.
  await markRun(`presenter:${JSON.stringify(settings)}`);
  for (const [index, { coding, gap }] of plan.entries()) {
    const onset = performance.now() + 1000 * gap;
    await waitUntil(onset - ANNOUNCEMENT_LEAD_MS);
    if (isRunOver()) break;
    const warning = { id: `${run.id}-${index + 1}`, coding, file: getRecordingFile() ?? "" };
    await sendMarker(run, `warning-next:${JSON.stringify({ id: warning.id, seconds: settings.seconds })}`, { warning });
    await waitUntil(Math.max(onset, performance.now()));
    if (isRunOver()) break;
    await showWarning(warning, settings);
    await warning.delivery;
  }
  if (run.session === getSessionKey()) await markRun("presenter-end");
}

const listAreas = () => [...new Set(listEyeTrackers().flatMap(([, health]) => Object.keys(health.gaze.areas)))];

/** Return why a run cannot start now, or "". */
function getStartError() {
  const { practice, area } = form.elements;
  if (practice.checked) return isRecording() ? "Practice is ticked, so this run would not be marked in the recording. Untick Practice, or stop recording." : "";
  if (!isRecording()) return "Nothing is being recorded. Start that under Monitor, or tick Practice.";
  // A source that has never connected has no channels, so it may be the eye tracker.
  const trackers = listEyeTrackers().length ? listEyeTrackers() : listSources().filter(([, health]) => !health.channels.length || health.channels.some(({ kind }) => kind === "gaze"));
  const failed = trackers.map(([name, health]) => getSourceStatus(name, health)).find(({ state }) => state !== "go");
  if (failed) return `${failed.name} is NO-GO, and warnings without gaze cannot be used. See its tile under Monitor.`;
  return area.value && !listAreas().includes(area.value) ? `No eye tracker has the gaze area “${area.value}”. Choose another.` : "";
}

/** Renew the lease of `leasedRun`, and end that run if another page has taken it. */
function renewLease(leasedRun) {
  sendRequest("presenter-lease", { run_id: leasedRun.id }).catch((error) => {
    if (error.status !== 409) return;
    leasedRun.isStopping = true;
    showNotice("This run was ended, since another window is presenting.", true, () => run && run !== leasedRun);
  });
}

/** `keepalive` lets the request outlive the page. */
const releaseLease = () => run && fetch(`${basePath}presenter-lease`, { method: "POST", body: JSON.stringify({ run_id: run.id, release: true }), keepalive: true }).catch(() => {});

async function prepareRun({ seed, repeats, shortest, longest }, id) {
  const plan = await sendRequest("warnings", { seed, repeats, shortest, longest });
  await sendRequest("presenter-lease", { run_id: id });
  return plan;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (run || isStarting) return;
  const error = getStartError();
  if (error) return showNotice(error, true, () => getStartError() !== error);
  // The `presenter:` marker stores the names of these fields in recordings.
  const fields = [...form.elements].filter((field) => field.name && field.type !== "checkbox");
  const settings = Object.fromEntries(fields.map((field) => [field.name, field.type === "number" ? +field.value : field.value]));
  const [isPractice, session, id] = [form.elements.practice.checked, getSessionKey(), crypto.randomUUID().slice(0, 8)];
  enableAudio();
  isStarting = true;
  const plan = await reportFailure("The presenter did not start", prepareRun(settings, id));
  isStarting = false;
  if (!plan) return;
  run = { id, isPractice, session, area: settings.area, seed: settings.seed, practiceMarkers: [] };
  const leaseTimer = setInterval(renewLease, LEASE_RENEWAL_MS, run);
  document.activeElement.blur();
  setChildren(warningText, settings.text);
  setChildren(endButton, isPractice ? "End practice (not recorded)" : "End run");
  setChildren(getElement("presented"));
  overlay.style.placeContent = settings.place;
  overlay.hidden = false;
  document.querySelector("main").inert = true;
  await presentWarnings(plan, settings);
  clearInterval(leaseTimer);
  await releaseLease();
  document.querySelector("main").inert = false;
  overlay.hidden = true;
  if (isPractice && isRecording()) showNotice("The practice run has ended, since a recording started. Start the real run now.", true, () => run || !isRecording());
  [lastRun, run, resultsFetchedAt] = [run, null, -Infinity];
  randomizeSeed();
};

getElement("try-sound").onclick = () => {
  enableAudio();
  playBeeps(3 * BEEP_SECONDS);
};

const acknowledgeWarning = (time) => markRun(`ack${run.area && `:${run.area}`}`, time);

/** The active warning stays for its full duration, since a truncated one would have no label. */
function endRun() {
  run.isStopping = true;
  setChildren(endButton, "Ending after this warning…");
}

addEventListener("keydown", (event) => {
  if (!run) return;
  if (event.key === "Escape") endRun();
  if (event.code !== "Space") return;
  event.preventDefault();
  if (!event.repeat) acknowledgeWarning(event.timeStamp);
});
overlay.onpointerdown = (event) => event.target === endButton || acknowledgeWarning(event.timeStamp);
overlay.oncontextmenu = (event) => event.preventDefault();
endButton.onclick = endRun;
// The page cannot prevent being hidden or losing focus, so it marks when the pilot could not see or respond.
document.addEventListener("visibilitychange", () => markRun(`presenter-${document.visibilityState}`));
for (const type of ["blur", "focus"]) addEventListener(type, () => markRun(`presenter-${type}`));
addEventListener("beforeunload", (event) => run && event.preventDefault());
addEventListener("pagehide", releaseLease);

/** List the trackers' gaze areas. `selected` stays in the list while its tracker is away. */
function drawAreas(selected, areas = []) {
  const values = [...new Set([...areas, selected])].filter(Boolean);
  setChildren(form.elements.area, createElement("option", { value: "" }, "None"), values.map((value) => createElement("option", { value }, value)));
  if (form.elements.area.value !== selected) form.elements.area.value = selected;
}

function createResultCells({ id, coding, acknowledged, excluded }) {
  const outcome = acknowledged === null ? "✕ no" : `✓ after ${acknowledged.toFixed(2)} s`;
  return [id.split("-").at(-1), coding ?? "", excluded ? createElement("span.invalid", `excluded: ${excluded}`) : outcome];
}

async function drawResults() {
  resultsFetchedAt = Infinity;
  // A practice run is in no recording, so the page supplies its markers.
  const practiceMarkers = lastRun?.isPractice && !isRecording() ? lastRun.practiceMarkers : null;
  const rows = await sendRequest("presented", { practice_markers: practiceMarkers }).catch(() => null);
  resultsFetchedAt = performance.now();
  if (!rows || run) return;
  const excludedCount = rows.filter(({ excluded }) => excluded).length;
  const acknowledgedCount = rows.filter(({ excluded, acknowledged }) => !excluded && acknowledged !== null).length;
  const summary = `${acknowledgedCount} acknowledged, ${rows.length - acknowledgedCount - excludedCount} missed, ${excludedCount} excluded.`;
  const seed = rows[0]?.id.startsWith(`${lastRun?.id}-`) ? `, with seed ${lastRun.seed}` : "";
  setChildren(getElement("presented"), rows.length ? [
    createElement("h2", `Last run${seed} `, createElement("small", practiceMarkers ? "practice, not recorded" : "as recorded")),
    createElement("p", summary), createTable(["Warning", "Coding", "Acknowledged"], rows.map(createResultCells)),
  ] : []);
}

/** Update the form's list of gaze areas, and the results of the last run. */
export function drawPresenter() {
  drawAreas(form.elements.area.value, listAreas());
  const areaAdvice = listAreas().length && !form.elements.area.value ? "No gaze area is chosen, so a model cannot use looks at the warning." : "";
  setChildren(getElement("presenter-note"), isLive() && (getStartError() || areaAdvice));
  if (!run && performance.now() - resultsFetchedAt > RESULTS_REFRESH_MS) drawResults();
}

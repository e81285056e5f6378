// The experiment panel: a task, a countdown, and a button for each operation.

import { describeUnrecorded, enqueueRequest, enqueueTimedText, reportFailure, sendRequest } from "./api.js";
import { drawGrid, focusGrid } from "./button-grid.js";
import { createElement, createTable, formatDuration, getElement, ignoreDoubleClicks, setChildren, showNotice } from "./dom.js";
import { createModelSummary } from "./models.js";
import { loadPreferences, persistFields, savePreferences } from "./preferences.js";
import { getRecordingFile, isLive, isRecording, isReplay, store, watchRecordingChange } from "./store.js";

const INSTRUCTIONS = {
  segment: "Press these steps, part of the procedure, exactly in order.",
  abnormal: "Press these steps in order, and add other operations as you would in an emergency.",
  special: "Press all these steps, in an order that differs from this one but makes sense.",
};
const OUTCOMES = { done: "done", timeout: "timed out", cancelled: "cancelled", interrupted: "interrupted" };
const EXCLUSIONS = { "with no operation": "nothing was pressed", "off condition": "the presses did not follow the condition" };
const [REFRESH_SECONDS, TRIALS_REFRESH_SECONDS] = [5, 0.5];

const form = getElement("trial");
let [library, fetchError, fetchedAt] = [null, "", -Infinity];
let trialsFetchedAt = -Infinity;
/** The `start` of the running trial that is drawn, and the key of the latest trial whose condition the form took. */
let [drawnStart, adoptedTrial] = [null, loadPreferences(form.id).adoptedTrial];
persistFields(form, ["condition", "timeout"]);

form.onsubmit = (event) => {
  event.preventDefault();
  const { condition, task, timeout, practice, ambiguous } = form.elements;
  const trial = { condition: condition.value, task: task.value || null, timeout: +timeout.value, practice: practice.checked };
  Object.assign(trial, { ambiguous: ambiguous.checked, file: getRecordingFile() });
  reportFailure("The task did not start", enqueueRequest("start-trial", () => trial));
};
for (const [id, title, outcome] of [["trial-done", "Done", "done"], ["trial-cancel", "Cancel", "cancelled"]]) {
  getElement(id).onclick = () => {
    const start = drawnStart;
    reportFailure(title, enqueueRequest("finish-trial", () => ({ outcome, start })));
  };
}
ignoreDoubleClicks(getElement("task-card"));

async function sendOperation(operation, time) {
  const wasRecording = isRecording();
  const reply = await reportFailure(`“${operation}” was not entered`, enqueueTimedText("press", operation, time));
  if (reply && wasRecording && !reply.recorded) showNotice(`“${operation}” ${describeUnrecorded(reply)}`, true, watchRecordingChange());
}

/** This is polled, since `pilotd reload` may change the procedures. */
async function fetchProcedures() {
  fetchedAt = performance.now();
  try {
    [library, fetchError] = [await sendRequest("procedures"), ""];
  } catch (error) {
    fetchError = error.message; // The buttons stay, since a task may be running.
    return;
  }
  // Sorted by name, since the procedure's own order would reveal the answer.
  const names = library.operations.sort(new Intl.Collator("en", { numeric: true }).compare);
  drawGrid(names, sendOperation);
  setChildren(form.elements.task, createElement("option", { value: "" }, "Next, in random order"),
    Object.entries(library.procedures).map(([value, { title }]) => createElement("option", { value }, title || value)));
}

/** Make the monitor read the session's trials again. They arrive with the next state. */
async function refreshTrials() {
  trialsFetchedAt = Infinity;
  await sendRequest("refresh-trials").catch(() => {});
  trialsFetchedAt = performance.now();
}

/** Set the form to the condition of a new `trial`, which another tab may have started. */
function adoptCondition(trial) {
  const key = trial?.start.toFixed(1);
  if (!trial || key === adoptedTrial || !Object.hasOwn(INSTRUCTIONS, trial.condition)) return;
  [adoptedTrial, form.elements.condition.value] = [key, trial.condition];
  savePreferences(form.id, { adoptedTrial, condition: trial.condition });
}

/** Swap the form and the prompt when a trial starts or ends, and move the focus out of the one that is hidden. */
function showTrial(running) {
  if ((running?.start ?? null) === drawnStart) return;
  drawnStart = running?.start ?? null;
  const hadFocus = getElement("task-card").contains(document.activeElement);
  form.hidden = Boolean(running);
  getElement("prompt").hidden = !running;
  if (running) {
    form.elements.task.value = ""; // A chosen task is given once.
    focusGrid();
  } else if (hadFocus) form.querySelector("button").focus();
  if (!running && store.panel.interrupted) {
    showNotice("The task was interrupted, since the recording or the daemon stopped or started. It is given again.", true, () => store.panel.running);
  }
}

function describeProgress() {
  const names = Object.keys(library?.procedures ?? {});
  const count = names.filter((name) => store.panel.scored_tasks[form.elements.condition.value]?.includes(name)).length;
  return `${count} of ${names.length} tasks done in this condition${count === names.length ? ", so Start task repeats one" : ""}.`;
}

function drawPrompt(trial) {
  setChildren(getElement("prompt-title"), `${trial.title} `, createElement("small", `${trial.condition}${trial.recorded ? "" : " · not recorded"}`));
  setChildren(getElement("countdown"), formatDuration(Math.ceil(trial.remaining)));
  getElement("time-left").value = trial.remaining / trial.timeout;
  setChildren(getElement("instruction"), INSTRUCTIONS[trial.condition]);
  const nextIndex = trial.condition === "special" ? -1 : trial.completed.indexOf(false);
  setChildren(getElement("steps"), trial.steps.map((step, index) =>
    createElement(trial.completed[index] ? "li.done" : index === nextIndex ? "li.next" : "li", step)));
  getElement("steps").querySelector(".next")?.scrollIntoView({ block: "nearest", container: "nearest" });
}

function createResultCells(trial) {
  const predictions = Object.entries(trial.predictions).map(([model, label]) =>
    createElement("div", `${label === trial.task ? "✓" : "✕"} ${label ?? "invalid"} `, createElement("small", model)));
  const summary = `${OUTCOMES[trial.outcome]}, ${trial.press_count} press${trial.press_count === 1 ? "" : "es"}${trial.recorded ? "" : ", not recorded"}`;
  const exclusion = createElement("small", `Not scored${trial.excluded in EXCLUSIONS ? `: ${EXCLUSIONS[trial.excluded]}` : ""}. It is given again.`);
  return [[trial.task, createElement("div", createElement("small", `${trial.condition}, ${summary}`))], trial.excluded ? exclusion : predictions];
}

function getUnavailableReason() {
  if (isReplay()) return "The panel needs a running daemon, and this is a replay.";
  if (!isLive()) return "The panel needs a running daemon.";
  if (!library) return fetchError || "Loading…";
  return library.operations.length ? "" : "The buttons come from a procedure file, and the daemon has none. " +
    "Write one with “pilotd procedures show paper > procedures.toml”, name it under [models], and run “pilotd reload”.";
}

/** Draw the running trial or the form that starts one, the models' results and the finished trials. */
export function drawPanel() {
  if (isLive() && performance.now() - fetchedAt > 1000 * REFRESH_SECONDS) fetchProcedures();
  if (isLive() && performance.now() - trialsFetchedAt > 1000 * TRIALS_REFRESH_SECONDS) refreshTrials();
  const [{ running, finished, methods }, reason] = [store.panel, getUnavailableReason()];
  setChildren(getElement("no-panel"), reason);
  getElement("no-panel").hidden = !reason || (Boolean(library?.operations.length) && !isReplay());
  // The buttons stay during an outage, so that they keep the focus.
  getElement("panel-body").hidden = !library?.operations.length || isReplay();
  getElement("panel-body").classList.toggle("unavailable", Boolean(reason));
  showTrial(running);
  adoptCondition(running ?? finished.at(-1));
  if (running) drawPrompt(running);
  const advice = isRecording() || form.elements.practice.checked ? "" : " Nothing is being recorded: start that under Monitor, or tick Practice.";
  setChildren(getElement("condition-note"), `${INSTRUCTIONS[form.elements.condition.value]} ${describeProgress()}${advice}`);
  const models = Object.entries(store.health?.models ?? {}).filter(([, health]) => methods.includes(health.method));
  setChildren(getElement("panel-models"), models.map(([name, health]) => {
    const { heading, verdict } = createModelSummary(name, health);
    return createElement("section", heading, verdict);
  }));
  const rows = finished.toReversed().map(createResultCells);
  setChildren(getElement("results"), rows.length ? createTable(["Task", "Recognised as"], rows) : createElement("p.empty", "No task has been finished yet."));
}

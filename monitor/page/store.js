// The page's state. It fetches only what is new, and keeps a bounded history.

import { ConnectionError, sendRequest } from "./api.js";

const HISTORY_LENGTHS = { detection: 400, event: 100, intent: 1200, alert: 50, forecast: 20, grade: 20 };
const MAX_ROWS = 4000;

/** `markers`, `displays` and `outputs` are the server's settings. kinds.py describes the last two. */
export const store = { error: "Connecting…", markers: [], failedMarkers: [], displays: {}, outputs: [], panel: { running: null, finished: [], scored_tasks: {}, methods: [] } };

let lastIntentsEpoch = "";

function resetStore(epoch) {
  Object.assign(store, { epoch, serial: 0, health: null, online: false, now: 0, traces: new Map() });
  Object.assign(store, { features: new Map(), intents: new Map(), detections: [], events: [], alerts: [], forecasts: [], grades: [] });
}
resetStore("");

/** Return the seconds since the server received `message`. */
export const getAge = (message) => (performance.now() - message.receivedAt) / 1000;
/** Return a `[name, health]` pair for each source. */
export const listSources = () => Object.entries(store.health?.sources ?? {});
/** Return the latest feature messages whose `kind` field is this. */
export const listFeatures = (kind) => [...store.features.values()].filter((feature) => feature.kind === kind);
/** Return whether the latest health report came from a replay. */
export const isReplay = () => Boolean(store.health && !store.health.record);
/** Return whether a daemon is connected and recording. */
export const isRecording = () => store.online && Boolean(store.health.record?.recording);
/** Return whether a daemon is connected, as opposed to a replay or nothing. */
export const isLive = () => store.online && !isReplay();

/** Return the path of the recording in the latest health report, or undefined. */
export const getRecordingFile = () => store.health?.record?.file;

/** Return a predicate that is true once a daemon is connected and the connection or the recording has changed. */
export function watchRecordingChange() {
  const file = getRecordingFile();
  let hasChanged = !isLive();
  return () => (hasChanged ||= !isLive() || file !== getRecordingFile()) && isLive();
}

/** Return whether `alert` reports the current fault of a source, a model or the recorder. */
export const isUnresolved = (alert) => Boolean(alert.state) && !["ok", "waiting"].includes(alert.state) &&
  alert === store.alerts.findLast(({ source, state }) => state && source === alert.source);

/** Return why `message`, which is due every `period` seconds, is invalid now, or "" if it is valid. */
export function getInvalidReason(message, period = 1) {
  if (!store.online) return "no connection";
  if (getAge(message) > 2 * period + 1.5) return "stale";
  return message.valid ? "" : message.reason;
}

function appendBounded(list, message, maxLength) {
  list.push(message);
  if (list.length > maxLength) list.splice(list === store.alerts ? list.findIndex((alert) => !isUnresolved(alert)) : 0, 1);
}

function addMessage(message) {
  const [family, source] = message.topic.split("/");
  Object.assign(message, { source, receivedAt: performance.now() - 1000 * message.age });
  if (family === "health") store.health = message;
  else if (family === "feature") store.features.set([message.topic, message.kind, message.channel, message.name].join(), message);
  else if (family === "intent") {
    if (!store.intents.has(source)) store.intents.set(source, []);
    appendBounded(store.intents.get(source), message, HISTORY_LENGTHS.intent);
  } else {
    // A detection, such as a beat, is an event with a channel and no label. It is drawn on that channel's trace.
    const category = family === "event" && "channel" in message && !("label" in message) ? "detection" : family;
    // A forecast's alerts are frequent, so they are shown on its card and cannot push a fault out of the log.
    const list = family === "alert" && message.kind === "forecast" ? "forecast" : category;
    appendBounded(store[`${list}s`], message, HISTORY_LENGTHS[list]);
  }
}

function appendRows(source, columns, rows) {
  const previous = store.traces.get(source);
  const trace = previous?.columns === String(columns) ? previous : { columns: String(columns), t: [], valid: [], low: {}, high: {} };
  const joinRows = (older = [], newer) => (newer.length ? older.concat(newer).slice(-MAX_ROWS) : older);
  for (const field of ["t", "valid"]) trace[field] = joinRows(trace[field], rows[field]);
  for (const field of ["low", "high"]) {
    for (const column in rows[field]) trace[field][column] = joinRows(trace[field][column], rows[field][column]);
  }
  store.traces.set(source, Object.assign(trace, { cursor: rows.cursor, now: rows.now }));
}

/** An event-driven model may have published its last result before the monitor subscribed. */
async function fetchLastIntents() {
  const epoch = (lastIntentsEpoch = store.epoch);
  for (const message of await sendRequest("last-intents").catch(() => [])) {
    const latest = store.intents.get(message.topic.split("/")[1])?.at(-1);
    if (epoch === store.epoch && !(latest?.t >= message.t)) addMessage(message);
  }
}

/** Fetch what is new into `store`. `columns` maps each source to the indices of its channels that are drawn. */
export async function refreshStore(columns) {
  const reusableTraces = [...store.traces].filter(([source, trace]) => trace.columns === String(columns.get(source)));
  const cursors = Object.fromEntries(reusableTraces.map(([source, trace]) => [source, trace.cursor]));
  let update;
  try {
    update = await sendRequest("state", { epoch: store.epoch, serial: store.serial, cursors, columns: Object.fromEntries(columns) }, 2.5);
  } catch (error) {
    const advice = error instanceof ConnectionError ? " This page keeps trying. A recording does not depend on it." : "";
    Object.assign(store, { online: false, error: error.message + advice });
    return;
  }
  if (update.epoch !== store.epoch) resetStore(update.epoch);
  const { serial, online, now, panel, settings } = update;
  Object.assign(store, { serial, online, now, panel }, settings);
  update.messages.forEach(addMessage);
  for (const [source, rows] of Object.entries(update.traces)) appendRows(source, columns.get(source), rows);
  if (isLive() && lastIntentsEpoch !== store.epoch) fetchLastIntents();
  if (online) store.error = "";
  else if (update.behind) store.error = "The monitor cannot keep up with the daemon, so this picture is old. A recording does not depend on it.";
  else if (isReplay()) store.error = "The replay has ended. This is its last picture.";
  else if (store.health) store.error = "The daemon has stopped answering, so it may not be recording. This is its last picture.";
  else store.error = "No daemon is running. Start one with “pilotd run”, or a replay with “pilotd replay”. This page connects by itself.";
}

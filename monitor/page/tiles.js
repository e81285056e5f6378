// Go or no-go for each sensor and the disk, and for the whole rig.

import { createElement, formatNumber, formatPercent, formatSize, getElement, setChildren } from "./dom.js";
import { findGazeFeature } from "./gaze.js";
import { getAge, listSources, store } from "./store.js";

const STATE_LABELS = { go: "✓ GO", no: "✕ NO-GO", wait: "… WAIT", unknown: "? UNKNOWN" };

/** Return the tile's `state` and texts for the source called `name`. */
export function getSourceStatus(name, health) {
  const rate = health.rate && health.state !== "stale" ? `${formatNumber(health.rate)} Hz` : `${health.samples} received`;
  const gaps = health.gaps ? ` in ${health.gaps} gap${health.gaps > 1 ? "s" : ""}` : "";
  const status = { name, state: "go", details: `${rate} · ${health.lost} lost${gaps}` };
  if (!health.valid) {
    return { ...status, state: health.state === "waiting" ? "wait" : "no", reason: health.reason, remedy: health.remedy };
  }
  // A tracker that sees no eyes still sends samples on time.
  const gaze = findGazeFeature(name);
  if (gaze?.reason_code === "tracking_lost" && getAge(gaze) < 3) {
    const reason = `${gaze.reason} (${formatPercent(gaze.tracked)} tracked)`;
    return { ...status, state: "no", reason, remedy: "Check that the tracker can see the eyes." };
  }
  return status;
}

function listStatuses() {
  const statuses = listSources().map(([name, health]) => getSourceStatus(name, health));
  const record = store.health?.record;
  if (record) {
    const details = record.free_bytes === null ? "not measured yet" : `${formatSize(record.free_bytes)} free`;
    statuses.push({ name: "Disk", state: record.valid ? "go" : "no", details, reason: record.reason });
  }
  return store.online ? statuses : statuses.map(({ name }) => ({ name, state: "unknown", details: "no connection" }));
}

/** Return the CSS class and the text of the rig's badge. */
function summarizeStatuses(statuses) {
  if (!store.online) return ["unknown", "? No connection"];
  for (const state of ["no", "wait"]) {
    const names = statuses.filter((status) => status.state === state).map((status) => status.name);
    if (names.length) return [state, `${STATE_LABELS[state]}: ${names.slice(0, 3).join(", ")}${names[3] ? ", …" : ""}`];
  }
  if (!listSources().length) return ["wait", "○ No sensors"];
  return ["go", "✓ All sensors GO"];
}

function createExplanation({ reason, remedy }) {
  const [firstSentence, ...rest] = reason.split(/(?<=\.)(?= )/);
  return createElement("p", createElement("b", firstSentence), createElement("small", rest), remedy && ` → ${remedy}`);
}

/** Draw a tile for each source and the disk, and the badge that summarises them. */
export function drawTiles() {
  const statuses = listStatuses();
  const [state, text] = summarizeStatuses(statuses);
  getElement("verdict").className = `badge ${state}`;
  setChildren(getElement("verdict"), text);
  setChildren(getElement("tiles"), statuses.map((status) => createElement(`div.tile.${status.state}`, { dataset: { name: status.name } },
    createElement("div.title", createElement("span", status.name), createElement("span.state", STATE_LABELS[status.state])),
    createElement("small", status.details),
    status.reason && createExplanation(status),
  )));
}

// The list of recordings, each with a link to its debrief.

import { basePath, sendRequest } from "./api.js";
import { createElement, createTable, formatDuration, formatSize, getElement, setChildren } from "./dom.js";
import { isRecording, store } from "./store.js";

const REFRESH_SECONDS = 3;
let fetchedAt = -Infinity;

/** Format `seconds` as M:SS or H:MM:SS, rounded as in the debrief. */
function formatLength(seconds) {
  const total = Math.round(seconds);
  return total < 3600 ? formatDuration(total) : `${Math.floor(total / 3600)}:${formatDuration(total % 3600).padStart(5, "0")}`;
}

function createDurationCell({ duration, gaps, empty }, isOpen) {
  const missing = formatLength(gaps.reduce((sum, gap) => sum + gap, 0));
  const remark = empty && !isOpen ? "Empty: no samples" : gaps.length ? `Interrupted: ${missing} not recorded` : "";
  return [duration === null ? (remark ? "" : "unknown") : formatLength(duration), " ", remark && createElement("span.remark", remark)];
}

function createCells(flight, directory) {
  const { file, parts, bytes, ended, empty } = flight;
  const [, participant, session, task, run] = file.match(/sub-(\w+?)_ses-(\w+?)_task-(\w+?)_run-0*(\d+)_[^/]*$/) ?? [];
  const isOpen = isRecording() && parts.some((part) => store.health.record.file === `${directory}/${part}`);
  const href = `${basePath}debrief?${new URLSearchParams({ file })}`;
  return [
    new Date(1000 * ended).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
    createElement("span", { title: parts.join("\n") }, participant ?? file), session, task, run, createDurationCell(flight, isOpen), bytes < 5e4 ? "<0.1 MB" : formatSize(bytes),
    isOpen ? "● Recording" : !empty && createElement("a", { href, target: "_blank", rel: "noopener" }, "Open debrief"),
    !isOpen && !empty && createElement("a", { href: `/review${location.search}&${new URLSearchParams({ file })}`, target: "_blank" }, "Review"),
  ];
}

/** Fetch and draw the list, at most once in `REFRESH_SECONDS`. */
export async function drawFlights() {
  if (performance.now() - fetchedAt < 1000 * REFRESH_SECONDS) return;
  fetchedAt = Infinity;
  try {
    const { directory, flights } = await sendRequest("flights");
    const headings = ["Ended", "Participant", "Session", "Task", "Run", "Duration", "Size", "", ""];
    const rows = flights.map((flight) => createCells(flight, directory));
    setChildren(getElement("flight-list"), createElement("p.note", `In ${directory}`),
      rows.length ? createTable(headings, rows) : createElement("p.empty", "Nothing has been recorded yet."));
  } catch (error) {
    setChildren(getElement("flight-list"), createElement("p.empty", error.message));
  }
  fetchedAt = performance.now();
}

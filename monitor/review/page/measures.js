// The table of each condition's measures, as `pilotd measure` gives them.

import { createElement, createTable, getElement, setChildren } from "../dom.js";
import { addDrawCallback, coalesceCalls, formatTime, requestDraw, sendCommand, store } from "./store.js";

const CONDITIONS_LANE = 0;
const ABBREVIATIONS = /\b(rmssd|sdnn|lf|hf|eeg|sd)\b/g;
/** By label, the cells before the last edit. */
let previousCells = new Map();

const formatValue = (value) => (typeof value === "number" ? String(+value.toFixed(Math.abs(value) < 1 ? 4 : 2)) : value);

function createCell({ cells, reasons }, name) {
  if (!(name in cells)) return createElement("small", reasons[name] ?? "");
  const [text, previous] = [formatValue(cells[name]), previousCells.get(cells.label)];
  const isChanged = previous && formatValue(previous[name]) !== text;
  const title = isChanged ? `Before the last edit: ${formatValue(previous[name]) ?? "no value"}` : String(cells[name]);
  return createElement(isChanged ? "span.changed" : "span", { title, dataset: { measure: name } }, text);
}

/** Fetch and draw the table. Values that differ from the previous table are highlighted. */
export const fetchMeasures = coalesceCalls(async () => {
  const status = getElement("measures-status");
  status.textContent = "updating…";
  try {
    const { columns, rows, row_count, warnings } = await sendCommand("measures");
    const createRow = ({ name, title, description }) => [
      createElement("span", { title: `${name}: ${description}` }, title.replace(ABBREVIATIONS, (word) => word.toUpperCase()).replace("pnn50", "pNN50")), ...rows.map((row) => createCell(row, name)),
    ];
    const durations = ["duration", ...rows.map(({ cells }) => formatTime(cells.duration_s))];
    const notes = [...warnings, ...(row_count > rows.length ? [`The first ${rows.length} of ${row_count} conditions are shown.`] : [])];
    setChildren(getElement("measures"), notes.map((text) => createElement("p.note", text)), rows.length
      ? createTable(["Condition", ...rows.map(({ cells }) => cells.label)], [durations, ...columns.map(createRow)])
      : createElement("p.empty", "There is no condition. Select a span, and label it."));
    previousCells = new Map(rows.map(({ cells }) => [cells.label, cells]));
    requestDraw();
  } catch (error) {
    setChildren(getElement("measures"), createElement("p.empty", error.message));
  }
  status.textContent = "";
});

/** Mark the condition at the cursor, and scroll to its column when the cursor enters it. */
addDrawCallback(() => {
  const spans = store.cursor === null ? [] : (store.laneData.get(CONDITIONS_LANE)?.spans ?? []);
  const label = spans.find(([start, end]) => start <= store.cursor && store.cursor < end)?.[2];
  const [corner, ...headings] = getElement("measures").querySelectorAll("th");
  for (const heading of headings) {
    const isCurrent = heading.textContent === label;
    if (isCurrent && !heading.matches(".current")) {
      getElement("measures").scrollLeft += heading.getBoundingClientRect().left - corner.getBoundingClientRect().right;
    }
    heading.classList.toggle("current", isCurrent);
  }
});

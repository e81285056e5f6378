// The lanes of the timeline, and the list that chooses them.

import { createElement, formatNumber, getElement, showNotice } from "../dom.js";
import { LanePainter } from "./painter.js";
import { addDrawCallback, fetchView, findLanes, formatTime, getAxisBox, requestDraw, store } from "./store.js";

const MAX_SHOWN_LANES = 60;
const POINTER_PIXELS = 6;
const TWO_LINE_PIXELS = 50;
/** By the index of a shown lane, its `row`, `caption` and `canvas` elements. */
const rows = new Map();

/** Return the seconds within which a pointer hits an instant. */
export const getHitSeconds = () => (POINTER_PIXELS * (store.end - store.start)) / getAxisBox().width;

/** Create a row for each shown lane. */
export function createRows() {
  rows.clear();
  for (const index of findLanes((lane) => lane.is_shown)) {
    const { type, title, has_beats } = store.recording.lanes[index];
    const [caption, canvas] = [createElement("small"), createElement("canvas", { dataset: { lane: index }, ariaLabel: title })];
    const heading = createElement("div", { title }, createElement("b", title), type !== "spans" && caption);
    rows.set(index, { caption, canvas, row: createElement(`div.lane.${has_beats && type === "signal" ? "heart" : type}`, heading, canvas) });
  }
  // Span lanes are low, so they come first and need no scrolling.
  const elements = [...rows.values()].map(({ row }) => row);
  getElement("lanes").replaceChildren(...elements.sort((a, b) => b.matches(".spans") - a.matches(".spans")));
  getElement("choices").querySelectorAll("input").forEach((box, index) => (box.checked = rows.has(index)));
  requestDraw();
  fetchView();
}

function createChoice(lane) {
  function onchange({ target }) {
    if (target.checked && rows.size >= MAX_SHOWN_LANES) showNotice(`At most ${MAX_SHOWN_LANES} lanes can be shown. Hide one first.`, true);
    else lane.is_shown = target.checked;
    createRows();
  }
  return createElement("label", createElement("input", { type: "checkbox", onchange }), ` ${lane.title}`);
}

/** Return the value at the cursor, or its range if a pixel holds several samples. */
function describeCursorValue({ times, low, high, invalid = [], gaps = [] }, lane) {
  const fault = [...gaps, ...invalid].find(([start, end]) => start < store.cursor && store.cursor < end);
  if (fault) return fault[2];
  const index = lane.type === "intervals" ? times.findIndex((t) => t >= store.cursor) : times.findLastIndex((t) => t <= store.cursor);
  if ((low[index] ?? null) === null) return "no value";
  return `${[...new Set([low[index], high[index]].map(formatNumber))].join(" to ")} ${lane.unit}`;
}

/** The wheel zooms and a tablet shows no scroll bar, so this button reveals the lanes that do not fit. */
function drawScrollButton() {
  const [lanes, button] = [getElement("lanes"), getElement("more-lanes")];
  const count = [...lanes.children].filter((row) => row.getBoundingClientRect().bottom > lanes.getBoundingClientRect().bottom + 2).length;
  button.disabled = !count && !lanes.scrollTop;
  button.textContent = count ? `▼ ${count} more lane${count > 1 ? "s" : ""}` : "▲ First lanes";
  button.onclick = () => (lanes.scrollTop = count ? lanes.scrollTop + 0.8 * lanes.clientHeight : 0);
}

function drawLanes() {
  const axis = new LanePainter(document.querySelector("#axis canvas"));
  axis.drawGrid(true);
  axis.drawOverlays([]);
  const hasCursor = store.cursor !== null && store.start <= store.cursor && store.cursor <= store.end;
  for (const [index, { row, caption, canvas }] of rows) {
    const [lane, data, painter] = [store.recording.lanes[index], store.laneData.get(index), new LanePainter(canvas)];
    painter.drawGrid(false);
    if (data?.spans) painter.drawSpans(data.spans);
    else if (data) {
      const range = painter.drawSignal(data, lane);
      const lines = [hasCursor && `▸ ${describeCursorValue(data, lane)}`, `${range} ${lane.unit}`].filter(Boolean);
      caption.title = lines.join("\n");
      caption.textContent = canvas.clientHeight < TWO_LINE_PIXELS ? lines[0] : caption.title;
    }
    painter.drawOverlays(store.sidecar?.excluded_spans[index] ?? []);
    row.classList.toggle("active", index === store.heartLane);
  }
  drawScrollButton();
  const seconds = store.end - store.start;
  getElement("range-text").textContent = `${seconds < 60 ? `${formatNumber(seconds)} s` : formatTime(seconds)} shown`;
  getElement("cursor-text").textContent =
    store.cursor === null ? "Drag to move. Scroll or pinch to zoom." : `Cursor at ${formatTime(store.cursor, 3)}`;
}

/** Return the labels at `time` in the span lane `index`, which may be too long for their space. */
export function describeSpansAt(index, time) {
  const isHit = ([start, end]) => (end > start ? start <= time && time <= end : Math.abs(start - time) <= getHitSeconds());
  const spans = store.laneData.get(index)?.spans?.filter(isHit) ?? [];
  return spans.slice(0, 5).map(([start, , label]) => `${formatTime(start, 2)} ${label}`).join("\n");
}

/** Build the timeline of the store's recording. */
export function setUpTimeline() {
  for (const index of findLanes((lane) => lane.is_shown).slice(MAX_SHOWN_LANES)) store.recording.lanes[index].is_shown = false;
  getElement("choices").append(...store.recording.lanes.map(createChoice));
  addEventListener("pointerdown", ({ target }) => (getElement("chooser").open &&= getElement("chooser").contains(target)));
  getElement("lanes").onscroll = drawScrollButton;
  addDrawCallback(drawLanes);
  createRows();
  new ResizeObserver(() => (requestDraw(), fetchView())).observe(getElement("lanes"));
}

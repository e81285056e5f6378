// Polls the server ten times a second, and draws the active view.

import { listVisibleRows } from "./chart-rows.js";
import { drawControls } from "./controls.js";
import { getElement, removeResolvedNotices, setChildren } from "./dom.js";
import { drawFlights } from "./flights.js";
import { drawGaze, listEyeTrackers } from "./gaze.js";
import { drawModels } from "./models.js";
import { drawPanel } from "./panel.js";
import { drawPresenter } from "./presenter.js";
import { flushExclusions } from "./presenter-markers.js";
import { drawReadings } from "./readings.js";
import { refreshStore, store } from "./store.js";
import { drawStripChart } from "./strip.js";
import { drawTiles } from "./tiles.js";

const POLL_INTERVAL_MS = 100;
const FROZEN_TIMEOUT_MS = 4000;

function drawMonitor() {
  drawReadings();
  drawModels();
  drawGaze();
  drawStripChart(listVisibleRows());
}

const VIEWS = { monitor: drawMonitor, panel: drawPanel, warnings: drawPresenter, flights: drawFlights };
const getActiveView = () => Object.keys(VIEWS).find((name) => location.hash === `#${name}`) ?? "monitor";

function getDrawnColumns() {
  const columns = new Map();
  if (document.hidden || getActiveView() !== "monitor") return columns;
  const addColumns = (source, ...indices) => columns.set(source, [...(columns.get(source) ?? []), ...indices]);
  for (const row of listVisibleRows()) addColumns(row.source, row.column);
  for (const [name, health] of listEyeTrackers()) addColumns(name, ...health.gaze.eyes.flat());
  return columns;
}

function drawPage() {
  for (const button of document.querySelectorAll("nav button")) {
    const isActive = button.dataset.view === getActiveView();
    button.ariaCurrent = isActive;
    getElement(button.dataset.view).hidden = !isActive;
  }
  document.body.classList.toggle("offline", !store.online);
  getElement("banner").hidden = !store.error;
  setChildren(getElement("banner"), store.error);
  drawControls();
  drawTiles();
  removeResolvedNotices();
  flushExclusions();
  if (!document.hidden) VIEWS[getActiveView()]();
}

// The browser runs this animation on another thread, so the banner appears even if the script hangs or keeps failing.
const watchdog = getElement("frozen").animate({ opacity: [0, 1] }, { duration: FROZEN_TIMEOUT_MS, easing: "step-end", fill: "forwards" });

async function pollServer() {
  const start = performance.now();
  try {
    await refreshStore(getDrawnColumns());
    drawPage();
    watchdog.currentTime = 0;
  } finally {
    // On a slow machine, the pause is as long as the update took.
    const elapsed = performance.now() - start;
    setTimeout(pollServer, Math.min(Math.max(POLL_INTERVAL_MS - elapsed, elapsed), 500));
  }
}

for (const button of document.querySelectorAll("nav button")) {
  // Setting `location.hash` would scroll to the element of that name.
  button.onclick = () => {
    history.replaceState(null, "", `${location.origin}/${location.search}#${button.dataset.view}`);
    drawPage();
  };
}
pollServer();

// Opens the recording that the address names, or else lists the recordings.

import { sendRequest } from "../api.js";
import { createElement, getElement } from "../dom.js";
import { fetchSidecar } from "./edits.js";
import { setUpGestures } from "./gestures.js";
import { fileName, sendCommand, setView, showBanner, store } from "./store.js";
import { setUpTimeline } from "./timeline.js";
import { setUpToolbar } from "./toolbar.js";
import { setUpTrack } from "./track.js";

const POLL_SECONDS = 2;

async function listRecordings() {
  const { directory, names } = await sendRequest("recordings");
  const createLink = (file) => createElement("a", { href: `/review${location.search}&${new URLSearchParams({ file })}` }, file);
  getElement("file-name").textContent = directory;
  getElement("start").replaceChildren(createElement("h2", "Choose a recording"),
    createElement("ul", names.map((name) => createElement("li", createLink(name)))));
}

async function openRecording() {
  document.title = `${fileName} · Review`;
  getElement("file-name").textContent = getElement("file-name").title = fileName;
  store.recording = await sendCommand("describe");
  const { warnings, read_only_reason } = store.recording;
  getElement("file-warnings").append(...[read_only_reason, ...warnings].filter(Boolean).map((text) => createElement("li", text)));
  getElement("save-status").textContent = read_only_reason ? "Read-only" : "Edits are saved at once";
  [getElement("start").hidden, getElement("review").hidden] = [true, false];
  setView(0, Infinity);
  setUpToolbar();
  setUpTimeline();
  setUpGestures();
  setUpTrack().catch(showBanner);
  fetchSidecar();
  const pollSidecar = () => document.hidden || fetchSidecar();
  setInterval(pollSidecar, 1000 * POLL_SECONDS);
  document.addEventListener("visibilitychange", pollSidecar);
}

getElement("show-help").onclick = () => getElement("help").showModal();
(fileName ? openRecording() : listRecordings()).catch((error) => {
  getElement("start").hidden = true;
  const hint = /--(rate|kind|time-column)/.test(error.message) ? " Add the option to the command `pilotd review`, and start it again." : "";
  showBanner(new Error(error.message + hint));
});

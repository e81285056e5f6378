// The ground track, with the part in view and the cursor.

import { formatNumber, getElement } from "../dom.js";
import { getColor, prepareCanvas } from "./painter.js";
import { addDrawCallback, findPositionLanes, requestDraw, sendCommand, setCursor, store } from "./store.js";

const POINT_COUNT = 2000;
const KILOMETERS_PER_DEGREE = 111.2;
const MARGIN = 14;

/** Return the `time`, `latitude` and `longitude` of each fix. A receiver without one sends zeros. */
function listFixes(latitudes, longitudes) {
  const fixes = latitudes.times.map((time, index) => ({ time, latitude: latitudes.low[index], longitude: longitudes.low[index] }));
  return fixes.filter(({ latitude, longitude }) => latitude && longitude && Math.abs(latitude) <= 90);
}

/** Show the ground track if the recording has one. */
export async function setUpTrack() {
  const [lanes, canvas] = [findPositionLanes(), getElement("track")];
  if (!lanes.length) return;
  const fixes = listFixes(...(await sendCommand("view", { start: 0, end: store.recording.duration + 1, pixel_count: POINT_COUNT, lanes })));
  if (!fixes.length) return;
  const [origin] = fixes;
  const convertToKilometers = ({ latitude, longitude }) => [
    KILOMETERS_PER_DEGREE * (((longitude - origin.longitude + 540) % 360) - 180) * Math.cos((origin.latitude * Math.PI) / 180),
    KILOMETERS_PER_DEGREE * (origin.latitude - latitude),
  ];
  const bounds = [0, 1].map((axis) => fixes.map((fix) => convertToKilometers(fix)[axis])).map((values) => [Math.min(...values), Math.max(...values)]);
  const getSize = () => [canvas.clientWidth, canvas.clientHeight];
  const getScale = () => Math.min(...getSize().map((size, axis) => (size - 2 * MARGIN) / Math.max(bounds[axis][1] - bounds[axis][0], 0.05)));
  function createProjection() {
    const [size, scale] = [getSize(), getScale()];
    return (fix) => convertToKilometers(fix).map((value, axis) => size[axis] / 2 + scale * (value - (bounds[axis][0] + bounds[axis][1]) / 2));
  }

  addDrawCallback(() => {
    const [{ context, height }, project] = [prepareCanvas(canvas), createProjection()];
    const viewData = lanes.map((lane) => store.laneData.get(lane));
    const shown = viewData[0] ? listFixes(...viewData) : [];
    for (const [points, color, lineWidth] of [[fixes, "dim", 1], [shown, "accent", 3]]) {
      Object.assign(context, { strokeStyle: getColor(color), lineWidth, lineCap: "round" }).beginPath();
      for (const fix of points) context.lineTo(...project(fix));
      context.stroke();
    }
    const kilometers = 10 ** Math.floor(Math.log10(100 / getScale()));
    context.fillStyle = getColor("dim");
    context.fillRect(0, height - 2, kilometers * getScale(), 2);
    context.fillText(`${formatNumber(kilometers)} km`, 0, height - 16);
    const isCursorInView = store.start <= store.cursor && store.cursor <= store.end;
    const fix = store.cursor !== null && (isCursorInView ? shown : fixes).findLast(({ time }) => time <= store.cursor);
    if (!fix) return;
    Object.assign(context, { fillStyle: "#fff" }).beginPath();
    context.arc(...project(fix), 5, 0, 2 * Math.PI);
    context.fill();
  });
  canvas.onclick = ({ offsetX, offsetY }) => {
    const distances = fixes.map(createProjection()).map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
    setCursor(fixes[distances.indexOf(Math.min(...distances))].time);
  };
  getElement("track-section").hidden = false;
  requestDraw();
}

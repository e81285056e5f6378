// Draws the contents of one lane on its canvas.

import { formatNumber } from "../dom.js";
import { clamp, formatTime, store } from "./store.js";

const style = getComputedStyle(document.documentElement);
/** Return the value of the CSS variable `--name`. */
export const getColor = (name) => style.getPropertyValue(`--${name}`);

const BEAT_SYMBOLS = { normal: ["•", "dim"], doubtful: ["?", "wait"], added: ["+", "go"], removed: ["×", "no"], ectopic: ["E", "ectopic"] };
const BEAT_ROW_HEIGHT = 15;
const LABEL_COLORS = ["#2b5f9e", "#2a7350", "#80591c", "#6b4a9e", "#1f6f7a", "#8a3f6b", "#5c6b22", "#4d5a8c"];
const TICK_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const MIN_TICK_PIXELS = 80;
const colorIndices = new Map();

/** Clear `canvas`, and return its context, in CSS pixels, with its `width` and `height`. */
export function prepareCanvas(canvas) {
  const [width, height, context] = [canvas.clientWidth, canvas.clientHeight, canvas.getContext("2d")];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "top", lineJoin: "bevel" });
  return { context, width, height };
}

function getLabelColor(label) {
  if (label.startsWith("invalid: ")) return getColor("invalid");
  if (!colorIndices.has(label)) colorIndices.set(label, colorIndices.size);
  return LABEL_COLORS[colorIndices.get(label) % LABEL_COLORS.length];
}

/** Paints on `canvas`, whose width spans the store's view. */
export class LanePainter {
  constructor(canvas) {
    Object.assign(this, prepareCanvas(canvas));
  }

  scaleX(time) {
    return (this.width * (time - store.start)) / (store.end - store.start);
  }

  fillSpan(start, end, color) {
    const [left, right] = [start, end].map((time) => clamp(this.scaleX(time), -2, this.width + 2));
    this.context.fillStyle = color;
    this.context.fillRect(left, 0, Math.max(right - left, 1), this.height);
  }

  /** Write as much of `text` as fits between the times `start` and `end`. */
  writeText(text, start, end, top = 4, color = "text") {
    const [left, right] = [Math.max(this.scaleX(start), 0) + 3, Math.min(this.scaleX(end), this.width) - 2];
    if (right - left < 12) return;
    const fraction = (right - left) / this.context.measureText(text).width;
    const length = Math.floor(text.length * fraction) - 2;
    if (fraction < 1 && length < 3) return;
    this.context.fillStyle = getColor(color);
    this.context.fillText(fraction < 1 ? `${text.slice(0, length)}…` : text, left, top, right - left);
  }

  drawGrid(hasLabels) {
    const minimum = (MIN_TICK_PIXELS * (store.end - store.start)) / this.width;
    const step = TICK_SECONDS.find((seconds) => seconds >= minimum) ?? 3600 * Math.ceil(minimum / 3600);
    for (let index = Math.ceil(store.start / step); index * step <= store.end; index++) {
      const [time, decimals] = [index * step, step < 0.1 ? 2 : step < 1 ? 1 : 0];
      this.fillSpan(time, time, hasLabels ? getColor("dim") : "#ffffff12");
      if (hasLabels && this.scaleX(time) < this.width - 60) this.writeText(formatTime(time, decimals), time, Infinity);
    }
  }

  /** Draw rows of [start, end, label]. An instant is a line, with its label up to the next one. */
  drawSpans(spans) {
    for (const [start, end, label] of spans) this.fillSpan(start, end, end > start ? getLabelColor(label) : getColor("accent"));
    spans.forEach(([start, end, label], index) => this.writeText(label, start, end > start ? end : (spans[index + 1]?.[0] ?? Infinity)));
  }

  /** Draw a line through each row's minimum and maximum, scaled to the rows in view. */
  drawSignal({ times, low, high, invalid = [], gaps = [], beats = [] }, lane) {
    const { context, height } = this;
    for (const [start, end, reason] of [...invalid, ...gaps]) {
      this.fillSpan(start, end, getColor("invalid"));
      this.writeText(reason, start, end, height - 14, "no");
    }
    const isInView = (_, index) => !(times[index + 1] < store.start || times[index - 1] > store.end);
    const values = [...low.filter(isInView), ...high.filter(isInView)].filter(Number.isFinite);
    const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
    const top = lane.has_beats && lane.type === "signal" ? BEAT_ROW_HEIGHT : 3;
    const scaleY = (value) => top + (height - top - 3) * (maximum > minimum ? (maximum - value) / (maximum - minimum) : 0.5);
    const hasDots = lane.type === "intervals" && times.length < this.width / 6;
    context.beginPath();
    let [previousY, gapIndex] = [null, 0];
    times.forEach((time, index) => {
      for (; gaps[gapIndex]?.[1] <= time; gapIndex++) previousY = null;
      if (low[index] === null) return (previousY = null);
      const [x, lowY, highY] = [this.scaleX(time), scaleY(low[index]), scaleY(high[index])];
      const [firstY, lastY] = previousY > (lowY + highY) / 2 ? [lowY, highY] : [highY, lowY];
      if (previousY === null) context.moveTo(x - 1, firstY);
      else if (lane.is_held) context.lineTo(x, previousY);
      context.lineTo(x, firstY);
      context.lineTo(x, (previousY = lastY));
      if (hasDots) context.rect(x - 1, lastY - 1, 2, 2);
    });
    if (lane.is_held && previousY !== null) context.lineTo(this.width, previousY);
    context.strokeStyle = getColor(lane.type === "intervals" ? "go" : "accent");
    context.stroke();
    this.drawBeats(beats);
    return values.length ? `${formatNumber(minimum)} to ${formatNumber(maximum)}` : "no values";
  }

  drawBeats(beats) {
    this.context.save();
    Object.assign(this.context, { font: "bold 14px system-ui, sans-serif", textAlign: "center" });
    for (const [time, state] of beats) {
      const [symbol, color] = BEAT_SYMBOLS[state];
      if (state !== "normal" && store.end - store.start <= 60) this.fillSpan(time, time, `${getColor(color)}80`);
      this.context.fillStyle = getColor(color);
      this.context.fillText(symbol, this.scaleX(time), 1);
    }
    this.context.restore();
  }

  /** Draw the `excludedSpans`, the selection and the cursor. */
  drawOverlays(excludedSpans) {
    for (const [start, end] of excludedSpans) this.fillSpan(start, end, getColor("excluded"));
    if (store.selection) this.fillSpan(Math.min(...store.selection), Math.max(...store.selection), "#6cb6ff44");
    if (store.cursor === null) return;
    // It is dashed, so that it hides no narrow peak.
    this.context.fillStyle = "#fff";
    for (let y = 0; y < this.height; y += 8) this.context.fillRect(Math.floor(this.scaleX(store.cursor)), y, 1, 4);
  }
}

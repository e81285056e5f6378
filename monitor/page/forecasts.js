// The parts of a model's card that only multi-scale models have: outcomes of forecasts, ratings, inputs and drivers.

import { createElement, formatNumber, formatPercent } from "./dom.js";
import { DIM_COLOR } from "./plot.js";
import { store } from "./store.js";

const MAX_DRIVERS = 3;
const MARKS = {
  foreseen: { symbol: "✓", color: "#5ed68f", text: "foreseen" },
  false_alarm: { symbol: "✕", color: "#ff9f7f", text: "false" },
  missed: { symbol: "○", color: "#ffd166", text: "missed" },
  pending: { symbol: "▲", color: "#fff" },
};

const getOutcomes = (name) => (Object.hasOwn(store.health?.outcomes ?? {}, name) ? store.health.outcomes[name] : null);

/** Return the main text of the valid result `intent` of the model `name`. A forecast shows the alert in force. */
export function getVerdictText(name, intent) {
  if ("value" in intent) return formatNumber(intent.value);
  if (!("horizon" in intent)) return intent.label;
  const alert = store.forecasts.findLast(({ source }) => source === name);
  return alert && intent.t - alert.t < alert.horizon ? `▲ ${alert.expected}` : "No alert";
}

/** Return the sentence that follows the verdict of a forecast. */
export const describeForecast = (intent) => `any event within ${intent.horizon} s: ${formatPercent(1 - (intent.scores.none ?? 0))}`;

/** Return lines on the outcomes of the model `name`, and on the signals behind `intent`, which may be undefined. */
export function createDetailLines(name, intent) {
  const [counts, lines] = [getOutcomes(name)?.counts, []];
  if (counts) {
    lines.push(Object.entries(MARKS).filter(([, { text }]) => text).map(([result, { symbol, color, text }]) =>
      createElement("span", { style: { color } }, `${symbol} ${counts[result] ?? 0} ${text}`)));
  }
  if (intent?.inputs) {
    const drivers = Object.entries(intent.drivers ?? {}).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, MAX_DRIVERS);
    const missing = Object.keys(intent.missing);
    lines.push(`Driven by ${drivers.map(([signal, value]) => `${signal} ${value < 0 ? "↓" : "↑"}`).join(", ")}`);
    if (missing.length) lines.push(createElement("b", `Without ${missing.join(", ")}`));
    lines.push(`Inputs: ${intent.inputs.join(", ")}`);
  }
  return lines.map((line) => createElement("p.detail", typeof line === "string" ? { title: line } : {}, line));
}

/** Draw a symbol on `plot` for each recent outcome of the model `name`. */
export function drawOutcomes(name, { context, scaleX }) {
  Object.assign(context, { font: "bold 12px system-ui", textAlign: "center" });
  for (const { t, result } of getOutcomes(name)?.recent ?? []) {
    context.fillStyle = MARKS[result].color;
    context.fillText(MARKS[result].symbol, scaleX(t - store.now), 12);
  }
}

/** Draw the values of `intents` on `plot`, whose y axis runs from 0 to 1, scaled to their range. */
export function drawRatings(intents, { context, drawLine, scaleY }, color) {
  const values = intents.map((intent) => intent.value ?? NaN);
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return;
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  drawLine(intents.map(({ t }) => t - store.now), values.map((value) => (value - low) / (high - low || 1)), color, "solid", 2);
  Object.assign(context, { font: "11px system-ui", fillStyle: DIM_COLOR, strokeStyle: "#1b2129", lineWidth: 4 });
  for (const [value, y] of [[high, 12], [low, scaleY(0) - 2]]) {
    context.strokeText(formatNumber(value), 4, y);
    context.fillText(formatNumber(value), 4, y);
  }
}

// A card for each model, with its latest result and its scores over the last two minutes.

import { createElement, formatAge, formatPercent, getElement, setChildren } from "./dom.js";
import { createDetailLines, describeForecast, drawOutcomes, drawRatings, getVerdictText } from "./forecasts.js";
import { createPlot } from "./plot.js";
import { estimateResultPeriod } from "./readings.js";
import { getAge, getInvalidReason, isLive, store } from "./store.js";

const TITLES = { intent: "Intention", procedures: "Procedure", bilstm: "Operations", perception: "Warning" };
const PLACEHOLDERS = { procedures: "No operation yet", bilstm: "No operation yet", perception: "No warning yet" };
const HISTORY_SECONDS = 120;
const MAX_SCORES = 3;
const COLORS = ["#6cb6ff", "#ffd166", "#5ed68f", "#d9a7ff", "#ff9f7f"];
const DASHES = ["solid", "dashed", "dotted"];

const cards = new Map();

/** A forecast's "none" is left out, since it is the complement of the others. */
const getTopScores = (intent) => Object.entries(intent?.scores ?? {}).filter(([label]) => !(intent.horizon && label === "none"))
  .sort((a, b) => b[1] - a[1]).slice(0, MAX_SCORES);
/** A result for a window is periodic. Any other is event-driven, and holds until the next. */
const isPeriodic = (intent) => "window" in intent;

function getTitle(health, intent) {
  if (health.method !== "multiscale") return TITLES[health.method] ?? "Model";
  return health.forecast ? "Forecast" : intent && "value" in intent ? "Rating" : TITLES.intent;
}

function describeDetails(intent) {
  if ("horizon" in intent) return [describeForecast(intent)];
  if ("onset" in intent) {
    const response = intent.acknowledged === null ? "not acknowledged" : `acknowledged after ${intent.acknowledged.toFixed(1)} s`;
    return [`${intent.area ?? "Warning"}: ${response}`];
  }
  if (intent.finished) return ["✓ Finished"];
  if (intent.expected?.length) return ["Next: ", createElement("b", intent.expected.join(" or ")), ` · ${formatPercent(intent.progress)} done`];
  return "operation" in intent ? [`After ${intent.operation}`] : [];
}

/** Return the `heading` and `verdict` elements of the model called `name`, and its latest `intent` if that is valid. */
export function createModelSummary(name, health) {
  const intent = store.intents.get(name)?.at(-1);
  const reason = health.reason || (intent && getInvalidReason(intent, isPeriodic(intent) ? estimateResultPeriod(name) : Infinity));
  const heading = createElement("div.heading", createElement("h2", `${getTitle(health, intent)} `, createElement("small", name)),
    intent && !isPeriodic(intent) && createElement("small", formatAge(getAge(intent))));
  if (reason) return { heading, verdict: createElement("p.invalid", createElement("span.verdict", "✕ Invalid"), ` ${reason}`) };
  if (!intent) return { heading, verdict: createElement("p.empty", PLACEHOLDERS[health.method] ?? "No result yet") };
  // The panel resets these models at the start and end of a trial, and they publish nothing about that.
  if ("operation" in intent && isLive() && intent.t < store.panel.reset_time) {
    return { heading, verdict: createElement("p.empty", `No operation since the task ${store.panel.running ? "began" : "ended"}`) };
  }
  return { heading, intent, verdict: createElement("p", createElement("span.verdict", getVerdictText(name, intent)), " ", describeDetails(intent)) };
}

function createCard(name) {
  const [text, scores, details, canvas] = ["div", "div", "div", "canvas"].map((tag) => createElement(tag));
  const history = createElement("div.history", { title: "Scores from 0 to 100%, or ratings, over the last two minutes" }, canvas);
  const node = createElement("section", { dataset: { model: name } }, text, createElement("div.model", scores, history), details);
  getElement("models").append(node);
  return { name, node, text, scores, details, history, canvas, labels: [], drawnAt: 0 };
}

function drawScoreHistory(card, intents) {
  // A forecast has room above its scores for the symbols of its outcomes.
  const top = intents.at(-1).horizon ? 1.5 : 1.04;
  const plot = createPlot(card.canvas, { seconds: HISTORY_SECONDS, top, bottom: -0.04, height: 44 });
  const recent = intents.slice(Math.max(0, intents.findLastIndex((intent) => intent.t < store.now - HISTORY_SECONDS)));
  for (const label of new Set(recent.flatMap((intent) => getTopScores(intent).map(([label]) => label)))) {
    const points = recent.flatMap((intent, index) => {
      const score = Object.hasOwn(intent.scores ?? {}, label) ? intent.scores[label] : NaN;
      const times = isPeriodic(intent) ? [intent.t] : [intent.t, recent[index + 1]?.t ?? store.now];
      return times.map((t) => [t - store.now, score]);
    });
    plot.drawLine(points.map(([x]) => x), points.map(([, y]) => y), ...getLineStyle(card, label), 2);
  }
  drawRatings(recent, plot, COLORS[0]);
  drawOutcomes(card.name, plot);
}

/** Return the color and dash pattern of `label`, which stay the same for the life of `card`. */
function getLineStyle(card, label) {
  if (!card.labels.includes(label)) card.labels.push(label);
  const index = card.labels.indexOf(label);
  return [COLORS[index % COLORS.length], DASHES[index % DASHES.length]];
}

/** Add, update and remove cards to match the daemon's models. */
export function drawModels() {
  const models = new Map(Object.entries(store.health?.models ?? {}));
  for (const [name, card] of cards) {
    if (models.has(name)) continue;
    card.node.remove();
    cards.delete(name);
  }
  for (const [name, health] of models) {
    if (!cards.has(name)) cards.set(name, createCard(name));
    const [card, intents] = [cards.get(name), store.intents.get(name) ?? []];
    const { heading, verdict, intent } = createModelSummary(name, health);
    setChildren(card.text, heading, verdict);
    setChildren(card.scores, getTopScores(intent).map(([label, score]) => {
      const [borderColor, borderTopStyle] = getLineStyle(card, label);
      return createElement("div.score", createElement("i", { style: { borderColor, borderTopStyle } }),
        createElement("span", label), createElement("span", formatPercent(score)));
    }));
    setChildren(card.details, createDetailLines(name, intent));
    card.history.hidden = !intents.length;
    if (intents.length && performance.now() - card.drawnAt > 1000) {
      card.drawnAt = performance.now();
      drawScoreHistory(card, intents);
    }
  }
}

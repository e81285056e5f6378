// Features, icons, grades, alerts and markers.

import { formatChannelLabel } from "./chart-rows.js";
import { createElement, formatAge, getElement, setChildren } from "./dom.js";
import { getAge, getInvalidReason, isUnresolved, listFeatures, store } from "./store.js";

const MAX_ICON_CELLS = 1024;
const HIGHLIGHT_SECONDS = 15;
const MIN_ALERTS_HEIGHT = 82;

/** Show the displayed field of `feature`, as `output` describes it. If `isAmbiguous`, also name its channel. */
function createReading(output, feature, isAmbiguous) {
  const title = isAmbiguous ? `${output.title} (${formatChannelLabel(feature.source, feature.channel ?? feature.source)})` : output.title;
  const value = feature[output.field];
  const reason = getInvalidReason(feature) || (typeof value === "number" ? "" : "no value");
  if (reason) return createElement("span.invalid", `${title} `, createElement("b", "–"), ` ${reason}`);
  // This mirrors `FeatureOutput.get_displayed_unit`. NFKC maps the micro sign to mu, as case folding does.
  const channelUnit = store.health.sources[feature.source]?.channels.find(({ name }) => name === feature.channel)?.unit.trim() ?? "";
  const isConverted = output.converted_units?.includes(channelUnit.normalize("NFKC").toLowerCase()) ?? true;
  return createElement("span", `${title} `, createElement("b", value.toFixed(output.decimals)), ` ${isConverted ? output.unit : channelUnit}`);
}

/** Return the seconds between the results of the windowed model called `model`, estimated from its last two. */
export function estimateResultPeriod(model) {
  const [previous, last] = (store.intents.get(model) ?? []).slice(-2);
  return last ? Math.max(last.t - previous.t, getAge(previous) - getAge(last)) : previous?.window ?? 1;
}

function createIcon(feature) {
  const reason = getInvalidReason(feature, estimateResultPeriod(feature.topic.split("/")[2]));
  const cells = feature.icon?.slice(0, MAX_ICON_CELLS).map((opacity) => createElement("i", { style: { opacity } })) ?? [];
  const style = { gridTemplateColumns: `repeat(${Math.ceil(Math.sqrt(cells.length))}, 1fr)` };
  return createElement("figure", { title: reason },
    reason ? createElement("div.icon.invalid", "✕") : createElement("div.icon", { style }, cells),
    createElement("small", feature.name));
}

/** List `messages` in the element `id`, newest first. `describeMessage` returns `[CSS classes, ...content]`. */
function drawLog(id, messages, describeMessage) {
  const items = messages.toReversed().map((message) => {
    const [classes, ...content] = describeMessage(message);
    return createElement(`li${classes}`, createElement("small", formatAge(getAge(message))), content);
  });
  setChildren(getElement(id), items.length ? items : createElement("li.empty", "None since the monitor connected."));
}

function describeAlert(alert) {
  if (alert.state === "ok") return ["", `✓ ${alert.source} is good`];
  // A source's tile has the rest of its text.
  if (isUnresolved(alert)) return [".unresolved", `✕ ${alert.source}: ${alert.source in (store.health?.sources ?? {}) ? alert.text.split(/(?<=\.) /)[0] : alert.text}`];
  return [getAge(alert) < HIGHLIGHT_SECONDS ? ".fresh" : "", `▲ ${alert.source}: ${alert.text}`];
}

function describeEvent(event) {
  const prefix = event.source === "operator" ? "" : `${event.source.replace("@", "")}: `;
  if (event.kind === "loss") return ["", `${prefix}${event.samples} samples lost`];
  if (event.failed) return [".invalid", `${event.label} `, createElement("b", "✕ not marked")];
  const text = `${prefix}${event.label ?? event.kind}${event.kind === "button" ? (event.pressed ? " down" : " up") : ""}`;
  return event.recorded === false ? [".invalid", `${text} `, createElement("b", "✕ not recorded")] : ["", text];
}

/** Let the list of alerts grow into the window height that its column leaves free. Only current faults may take more. */
function resizeAlerts() {
  const list = getElement("alerts");
  const freeHeight = innerHeight - scrollY - list.closest(".columns > *").getBoundingClientRect().bottom + list.offsetHeight;
  const faultsHeight = [...list.querySelectorAll(".unresolved")].reduce((sum, item) => sum + item.offsetHeight, 0);
  list.style.maxHeight = `${Math.floor(Math.max(MIN_ALERTS_HEIGHT, freeHeight, Math.min(faultsHeight, innerHeight / 4)))}px`;
}

function describeGrade(grade) {
  if (!grade.valid) return [".invalid", `${grade.exercise}: ✕ ${grade.reason}`];
  const causes = (grade.parameters ?? []).slice(0, 2).map((parameter) => parameter.name).join(" and ");
  return ["", `${grade.exercise}: `, createElement("b", grade.label), grade.abnormal ? `, ▲ abnormal${causes && ` in ${causes}`}` : ", normal"];
}

/** Draw a reading for each feature output, the icons, and the logs of alerts, events and grades. */
export function drawReadings() {
  setChildren(getElement("vitals"), store.outputs.flatMap((output) =>
    listFeatures(output.kind).map((feature, _, features) => createReading(output, feature, features.length > 1))));
  const icons = listFeatures("icon").filter((feature) => Object.hasOwn(store.health?.models ?? {}, feature.topic.split("/")[2]));
  getElement("icon-card").hidden = !icons.length;
  setChildren(getElement("icons"), icons.map(createIcon));
  // The state "ok" is listed only after a fault, so a normal start-up adds nothing.
  const faultySources = new Set();
  const alerts = store.alerts.filter(({ source, state }) =>
    state === "ok" ? faultySources.delete(source) : state !== "waiting" && faultySources.add(source));
  drawLog("alerts", alerts.toSorted((a, b) => isUnresolved(a) - isUnresolved(b)), describeAlert);
  resizeAlerts();
  // A marker that is also an operation is published twice.
  const events = new Map(store.events.map((event) => [`${event.source} ${event.t} ${event.label}`, event]));
  drawLog("events", [...events.values(), ...store.failedMarkers].sort((a, b) => a.receivedAt - b.receivedAt), describeEvent);
  getElement("grade-card").hidden = !store.grades.length;
  drawLog("grades", store.grades, describeGrade);
}

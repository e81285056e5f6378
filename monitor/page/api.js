// Requests to the monitor's server. routes.py defines them.

import { showNotice } from "./dom.js";
import { watchRecordingChange } from "./store.js";

const token = new URLSearchParams(location.search).get("token");
export let basePath = new URL(document.baseURI).pathname;

export class ConnectionError extends Error {}

/** Derive the key of the server's run `runId` from the token, as access.py does. Return whether it changed. */
async function renewRunKey(runId) {
  const secret = new TextEncoder().encode(token);
  const hmacKey = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const runKey = new Uint8Array(await crypto.subtle.sign("HMAC", hmacKey, new TextEncoder().encode(runId)));
  const previousPath = basePath;
  basePath = `/${[...runKey].map((byte) => byte.toString(16).padStart(2, "0")).join("")}/`;
  return basePath !== previousPath;
}

/** Post `body` to `route`, and return the decoded reply. `timeout` is in seconds. */
export async function sendRequest(route, body = {}, timeout = 20) {
  let response, text;
  try {
    const signal = AbortSignal.timeout(1000 * timeout);
    response = await fetch(basePath + route, { method: "POST", body: JSON.stringify(body), signal });
    text = await response.text();
  } catch {
    throw new ConnectionError("The monitor's process does not answer.");
  }
  if (response.status === 401 && route.endsWith("state") && (await renewRunKey(response.headers.get("Pilotd-Run")))) {
    return sendRequest(route, body, timeout);
  }
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return JSON.parse(text);
}

const failureNotices = new Map();

/**
 * Resolve to the value of `promise`. If it rejects, show the error after `prefix` and resolve to undefined.
 * The notice goes at the next attempt with this `prefix`, or when the connection or the recording changes.
 */
export function reportFailure(prefix, promise) {
  failureNotices.get(prefix)?.remove();
  failureNotices.delete(prefix);
  return promise.catch((error) => void failureNotices.set(prefix, showNotice(`${prefix}: ${error.message}`, true, watchRecordingChange())));
}

/** Return why a marker or press is not known to be in a file. On a slow disk it waits in the daemon's memory. */
export const describeUnrecorded = ({ file, reason }) => `is not ${file ? "on the disk yet" : "in a recording"}: ${reason.replace(/\.$/, "")}.`;

let [queue, pendingCount] = [Promise.resolve(), 0];
addEventListener("beforeunload", (event) => pendingCount && event.preventDefault());

/** Send `getBody()` after all earlier queued requests, so that on a slow disk Stop does not overtake a marker. */
export function enqueueRequest(route, getBody = () => ({})) {
  pendingCount++;
  const reply = queue.then(() => sendRequest(route, getBody())).finally(() => pendingCount--);
  queue = reply.catch(() => {});
  return reply;
}

/** The most seconds by which the daemon backdates a marker or a press. */
export const MAX_DELAY_SECONDS = 60;

/** Queue a marker or a press, backdated to `time` (milliseconds, as from `performance.now`), with further `fields`. */
export function enqueueTimedText(route, text, time = performance.now(), fields = {}) {
  return enqueueRequest(route, () => ({ text, ago: Math.min(MAX_DELAY_SECONDS, Math.max(0, performance.now() - time) / 1000), ...fields }));
}

// Delivers the presenter's markers, and reports each warning whose markers were lost or delayed.

import { enqueueTimedText, sendRequest } from "./api.js";
import { showNotice } from "./dom.js";
import { getRecordingFile, isLive, isRecording, store } from "./store.js";

const MAX_STAMP_ERROR_SECONDS = 1;

/** The `{ warning, session }` of each warning whose exclusion is not in a recording yet. */
const pendingExclusions = [];
let isFlushing = false;

/** Return the participant and session of the latest health report's recording, or "" if it has none. */
export const getSessionKey = () => (store.health?.record?.recording ? `${store.health.record.participant} ${store.health.record.session}` : "");

/** Send the marker `text` of `run`, dated `time`. If it belongs to a `warning`, a failure marks that as undelivered. */
export function sendMarker(run, text, { time = performance.now(), warning = null } = {}) {
  if (run.isPractice) return void run.practiceMarkers.push([time / 1000, text, ""]);
  if (!warning) return enqueueTimedText("mark", text, time, { file: getRecordingFile() ?? "" }).catch(() => {});
  // After a failure the end marker is withheld, so the warning has no label even if its exclusion is lost too.
  warning.delivery = Promise.resolve(warning.delivery).then(async () => {
    if (warning.isUndelivered) return;
    // Later markers are dated from the onset's timestamp, so that delays in transit cannot change a reaction time.
    const t = warning.hasOnset ? warning.clockOffset + time / 1000 : undefined;
    const reply = await enqueueTimedText("mark", text, time, { file: warning.file, t }).catch(() => null);
    // The offset between the daemon's clock and the page's is constant unless a request was delayed.
    const offset = reply?.t - time / 1000;
    warning.isUndelivered = !(Math.abs(offset - (warning.clockOffset ?? offset)) <= MAX_STAMP_ERROR_SECONDS);
    if (!warning.hasOnset) Object.assign(warning, { clockOffset: offset, hasOnset: Boolean(reply) && /^warning(:|$)/.test(text) });
    if (!warning.isUndelivered) return;
    pendingExclusions.push({ warning, session: run.session });
    showNotice("Markers of the presenter did not reach the recording in time. Those warnings are excluded.", true, () => !pendingExclusions.length);
  });
  return warning.delivery;
}

/** Write the pending exclusions to the recording, if it still belongs to their session. Call it periodically. */
export async function flushExclusions() {
  if (isFlushing || !isLive()) return;
  isFlushing = true;
  try {
    while (pendingExclusions.length) {
      const [{ warning, session }, file] = [pendingExclusions[0], getRecordingFile()];
      const text = `warning-excluded:${JSON.stringify({ id: warning.id, reason: "undelivered" })}`;
      // If its onset is in an earlier recording, the warning counts there as cut off.
      if (!warning.hasOnset || warning.file === file) {
        if (isRecording() && session === getSessionKey()) await sendRequest("mark", { text, file });
        else showNotice("The recording has ended, and lacks warnings that were shown while the connection was lost.", true);
      }
      pendingExclusions.shift();
    }
  } catch {
    // The next call tries again.
  } finally {
    isFlushing = false;
  }
}

"""A program that sends plausible synthetic signals from an LSL outlet for each of `SENDERS`."""

import re
import time
from xml.etree.ElementTree import fromstring

import numpy as np
import pylsl
from harness import read_track
from senders import SENDERS

from pilotd.drivers.stream_xml import get_channel_format
from pilotd.drivers.synthetic.pilot import generate_flight

DURATION = 120
EVENT_RATES = {"pupil_fixations": 2, "emotibit_scr": 0.05, "gamepad_events": 2, "controller_buttons": 2}
EVENT_RATES |= dict.fromkeys(("polar_hr", "polar_rr", "emotibit_hr", "e4_ibi"), 1.25)
"""In Hz. The other irregular senders are eye trackers."""
GAZE_RATE = 120
GAZE_PIXELS = {"neon": 1200, "relay_neon": 1200, "relay_invisible": 1080, "eyelink": 768}


def generate_values(sender, times, body_tracks):
    """Return plausible values of `sender` at `times` in seconds, shape (samples, channels)."""
    stream, rng = SENDERS[sender], np.random.default_rng(0)
    if sender == "controller_buttons":
        return np.resize(["Button0 pressed", "Button0 released"], (len(times), 1))
    ecg, resp, eda = (np.interp(times, stamps, values[:, 0]) for stamps, values in body_tracks)
    noise, scale = rng.normal(size=len(times)), GAZE_PIXELS.get(sender, 1)
    gaze_x = np.interp(times % 1, [0, 0.04, 0.5, 0.54], [0.6, 0.4, 0.4, 0.6])
    values_by_pattern = {
        "confidence|valid|pogv|buttonid": 1,
        "^state": np.arange(len(times)) % 2,
        "range|status|unreliable": 0,
        "nseq|stamp|id$": np.arange(len(times)),
        "pixelsperdegree": 32,
        "diameter|pupilarea|_pupil$|^[lr]pd": 4 + 0.01 * noise,
        "resistance|kohms": 1000 / eda,
        "^eda|gsr": eda,
        "^ecg": ecg * (1000 if stream.channels[0].unit == "microvolts" else 1),
        "respiration_rate": 15 + 0.1 * noise,
        "^resp": resp,
        "^hr|heart_rate|tohr": 75 + noise,
        "^rr": 800 + 10 * noise,
        "^ibi": 0.8 + 0.01 * noise,
    }
    if stream.type.casefold() in ("gaze", "eyetracker"):
        values_by_pattern |= {"^x|x$": scale * (gaze_x + 1e-4 * noise), "^y|y$": scale * (0.5 + 1e-4 * noise)}
    columns = []
    for channel in stream.channels:
        label = stream.name if channel.name.isdigit() else channel.name
        matches = (values for pattern, values in values_by_pattern.items() if re.search(pattern, label, re.I))
        columns.append(np.broadcast_to(next(matches, 0.5 * np.sin(times) + 0.01 * noise), times.shape))
    return np.column_stack(columns).astype(stream.dtype)


def copy_children(element, target):
    """Append the children of the ElementTree `element` to the pylsl element `target`."""
    for child in element:
        if len(child):
            copy_children(child, target.append_child(child.tag))
        else:
            target.append_child_value(child.tag, child.text or "")


def open_sender_outlet(sender):
    stream = SENDERS[sender]
    layout = len(stream.channels), stream.rate, get_channel_format(stream)
    info = pylsl.StreamInfo(stream.name, stream.type, *layout, sender)
    copy_children(fromstring(stream.description), info.desc())
    return pylsl.StreamOutlet(info)


def send_samples():
    """Print a line once all outlets are open, then push samples in real time for `DURATION` seconds."""
    body_tracks, outlets = list(map(read_track, generate_flight(DURATION, 1).tracks[:3])), []
    for sender, stream in SENDERS.items():
        times = np.arange(0, DURATION, 1 / EVENT_RATES.get(sender, stream.rate or GAZE_RATE))
        outlets.append((open_sender_outlet(sender), times, generate_values(sender, times, body_tracks)))
    print("ready", flush=True)
    start_time, elapsed = pylsl.local_clock(), 0.0
    while elapsed < DURATION:
        time.sleep(0.05)
        previous, elapsed = elapsed, pylsl.local_clock() - start_time
        for outlet, times, values in outlets:
            rows = slice(*np.searchsorted(times, [previous, elapsed]))
            if len(times[rows]):
                outlet.push_chunk(values[rows].tolist(), (start_time + times[rows]).tolist())


if __name__ == "__main__":
    send_samples()

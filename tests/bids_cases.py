"""A synthetic recording with every form of stream that the BIDS export distinguishes."""

from unittest.mock import patch

import numpy as np
from harness import make_recording, make_track

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.study.export.bids import dataset

EEG = np.random.default_rng(0).normal(0, 10, (800, 2)).astype(np.float32)
EYES = np.random.default_rng(1).random((300, 7))


def export_rig(root):
    """Export the recording as participant P1, with one labelled interval."""
    belt_rows, eeg_rows = np.r_[:80, 120:200], np.r_[:300, 400:800]
    quantities = ("gaze_x", "degrees"), ("gaze_y", "degrees"), ("pupil", "mm")
    eyes = [
        Channel(f"{side}_{name}", "gaze", unit) for side in ("left", "right") for name, unit in quantities
    ]
    electrodes = Channel("Cz", "eeg", "uV"), Channel("HEOG", unit="uV")
    labels = np.array([['"gear",\tdown'], ["=1+1"]], object)
    recording = make_recording(
        make_track(
            Stream("belt", (Channel("chest\tbelt", "resp", "mV"),), 20), belt_rows / 20, belt_rows / 3
        ),
        make_track(Stream("amp", electrodes, 100, "<f4"), 1 + eeg_rows / 100, EEG[eeg_rows]),
        make_track(Stream("eyes", (*eyes, Channel("timestamp")), 30), np.arange(300) / 30, EYES),
        make_track(Stream("stick", (Channel("roll", "control"),), 0), [0.5, 1.125, 7], [0.25, np.nan, -1]),
        make_track(Stream("notes", (Channel("1", "marker"),), 0, TEXT), [2.0, 3.0], labels),
    )
    (root.parent / "rig.csv").write_text("placeholder")
    (manifest := root.parent / "study.csv").write_text(
        "file,participant,start,end,label\nrig.csv,P1,0,5,cruise\n"
    )
    with patch.object(dataset, "open_recording", return_value=recording):
        list(dataset.export_bids(manifest, root, task="rig"))

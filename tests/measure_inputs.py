"""Synthetic tracks and manifests for the tests of `pilotd measure`."""

import numpy as np
from harness import make_track, write_xdf

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.study import compute_measures


def create_track(name, rate, times, **columns):
    """Each of `columns` is (type, unit, values)."""
    channels = tuple(Channel(key, unit=unit, type=kind) for key, (kind, unit, _) in columns.items())
    values = np.column_stack([column[2] for column in columns.values()])
    return make_track(Stream(name, channels, rate), times, values, block=10**9)


def create_markers(*markers):
    stream = Stream("Markers", (Channel("marker"),), 0, TEXT, "Markers")
    return make_track(stream, [t for t, _ in markers], np.array([text for _, text in markers], object))


def create_strap(intervals):
    times = np.cumsum(intervals) - intervals[0]
    return create_track("Strap", 0, times, rr=("rr", "ms", 1e3 * np.asarray(intervals)))


def write_manifest(directory, *rows, header="file,participant,start,end,label"):
    (path := directory / "study.csv").write_text("\n".join([header, *rows]))
    return path


def measure_tracks(directory, *tracks, **options):
    return compute_measures(write_xdf(directory / "sub-01.xdf", *tracks), **options)


def create_flight(altitudes, *further_tracks, rate=10):
    times = np.arange(len(altitudes)) / rate
    return create_track("Sim", rate, times, altitude=("flight", "ft", altitudes)), *further_tracks

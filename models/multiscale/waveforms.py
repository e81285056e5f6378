"""Encoders for waveforms. They run the trackers and the spectrum that also serve the bus."""

import math
from abc import abstractmethod

import numpy as np

from ...bus.messages import Reason
from ...bus.streams import Stream
from ...dsp.eeg.spectrum import BANDS, WINDOW_SECONDS
from ...dsp.event_tracker import DetectedEvent, EventTracker
from ...dsp.kinds.ecg import CONTEXT_WINDOW, NO_HEARTBEAT, BeatTracker
from ...dsp.kinds.eeg import MODEL_RATE, BandPowerSettings
from ...dsp.kinds.heart_rate import BEAT_STALE_TIMEOUT
from ...dsp.kinds.ppg import PulseTracker
from ...dsp.kinds.resp import MAX_BREATH_HOLD, NO_BREATHS, BreathTracker
from ...dsp.kinds.rr import IntervalTracker
from ...dsp.quality.checker import FAULTS
from ...dsp.resample import Resampler
from ...dsp.series import SeriesBuffer
from ...dsp.units import convert_intervals_to_seconds
from ...kernels.heart_rhythm import find_normal_intervals, measure_heart_rate, measure_variability
from ...kernels.quality import FLAT, GAP
from ...kernels.resample import GRID_TOLERANCE
from ..recognizer import Chunk
from .encoders import DeviceHeartRateEncoder, Encoder, Observations
from .recipe import InputSettings

WAVEFORM_RATES = {"ecg": 256.0, "ppg": 128.0, "resp": 16.0, "eeg": float(MODEL_RATE)}
"""By kind, the rate in Hz to which its samples are resampled."""
STATUS_RATE = 4.0
"""Observations per second that carry only the quality flags, and show that the stream is alive."""
RATE_BEAT_COUNT = 4
"""The number of latest beats from which each heart rate is measured."""

type Measurement = tuple[int, *tuple[float, ...]]
"""The index of the point that completed it, then a value for each series."""


class WaveformEncoder(Encoder):
    """Resamples one channel. A measurement counts from the source's sample that completed it."""

    state_fields = ("_resampler", "_status_index")

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        rate = WAVEFORM_RATES.get(self.channel.kind)
        self._resampler = Resampler(rate) if rate else None
        if self._resampler:
            self._resampler.open(stream.rate)
        self._status_index = -math.inf

    @abstractmethod
    def measure_points(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[Measurement]:
        """Return the measurements that these resampled points complete. There is at least one point."""

    def encode(self, chunk: Chunk, times: np.ndarray) -> Observations:
        values, flags = (np.ascontiguousarray(array[:, self.columns[0]]) for array in chunk[1:3])
        indices = np.floor(chunk.times * STATUS_RATE)
        sample_rows = np.flatnonzero(indices != np.concatenate(((self._status_index,), indices[:-1])))
        self._status_index = indices.item(-1)
        observations = np.zeros((len(sample_rows), 1 + len(self.series)))
        observations[:, 0] = -1.0 - flags[sample_rows]
        points = chunk.times, values, flags
        if self._resampler:
            points = self._resampler.process(*points)
        if not len(points[0]) or not (measurements := self.measure_points(*points)):
            return sample_rows, observations
        measured = np.array(measurements, float)
        rows = measured[:, 0].astype(int)
        if self._resampler:
            tolerance = GRID_TOLERANCE / self._resampler.rate
            rows = np.minimum((chunk.times + tolerance).searchsorted(points[0][rows]), len(times) - 1)
        measured[:, 0] = flags[rows]
        sample_rows = np.concatenate((sample_rows, rows))
        order = sample_rows.argsort(kind="stable")
        return sample_rows[order], np.concatenate((observations, measured))[order]


class BeatEncoder(WaveformEncoder):
    """At each beat, the logarithms of the heart rate and of the RMSSD of the last 15 s."""

    state_fields = (*WaveformEncoder.state_fields, "_tracker", "_beats")
    series, dropout_reason = ("rate", "variability"), NO_HEARTBEAT

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        tracker_type = {"ecg": BeatTracker, "ppg": PulseTracker, "rr": IntervalTracker}[self.channel.kind]
        self._tracker: EventTracker = tracker_type(WAVEFORM_RATES.get(self.channel.kind, 0.0))
        self._beats: list[list[float]] = []
        """The time, interval and similarity of the recent beats."""
        self.max_dropout = BEAT_STALE_TIMEOUT

    def measure_points(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[Measurement]:
        if events := self._tracker.add_samples(times, values, flags):
            self._tracker.discard_before(math.inf)
        return [self._measure_beat(event) for event in self._tracker.correct_events(events)]

    def _measure_beat(self, event: DetectedEvent) -> Measurement:
        self._beats = [beat for beat in self._beats if beat[0] > event.time - CONTEXT_WINDOW]
        self._beats.append([event.time, event.interval, event.size])
        _, intervals, similarities = np.array(self._beats).T.copy()
        rate = math.nan if math.isnan(event.interval) else measure_heart_rate(intervals[-RATE_BEAT_COUNT:])
        rmssd = measure_variability(intervals, find_normal_intervals(intervals, similarities))[1]
        return event.row, math.log(rate), math.log(rmssd + 0.002)


class RepeatedIntervalEncoder(DeviceHeartRateEncoder):
    """Beat intervals at a fixed rate. They repeat, so they give a rate and no variability."""

    def _compute_gain(self, signal: InputSettings) -> float:
        return 1.0

    def _convert_values(self, values: np.ndarray) -> np.ndarray:
        intervals = convert_intervals_to_seconds(values)
        return super()._convert_values(60 / np.where(intervals > 0, intervals, np.nan))


class BreathEncoder(WaveformEncoder):
    """At each breath, the logarithms of the rate per minute and of the depth."""

    state_fields = (*WaveformEncoder.state_fields, "_tracker")
    series, dropout_reason = ("rate", "depth"), NO_BREATHS

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        self._tracker, self.max_dropout = BreathTracker(WAVEFORM_RATES["resp"]), MAX_BREATH_HOLD

    def measure_points(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[Measurement]:
        if events := self._tracker.add_samples(times, values, flags):
            self._tracker.discard_before(math.inf)
        breaths = (event for event in events if event.interval > 0 and event.size > 0)
        return [(breath.row, math.log(60 / breath.interval), math.log(breath.size)) for breath in breaths]


class BandPowerEncoder(WaveformEncoder):
    """Once a second, the logarithm of each EEG band's fraction of the power in the last 2 s."""

    state_fields = (*WaveformEncoder.state_fields, "_values", "_point_count")
    series, dropout_reason = tuple(BANDS), FAULTS[FLAT]

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        self._values, self._point_count = SeriesBuffer(), 0
        self.max_dropout = 2 * WINDOW_SECONDS

    def measure_points(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[Measurement]:
        length, first = round(WINDOW_SECONDS * MODEL_RATE), self._point_count
        self._point_count += len(times)
        self._values.keep_last(length)
        # Points are indexed by their count. A faulty one is NaN, so that no window spans it.
        is_faulty = flags & (self.invalid_flags | GAP) > 0
        self._values.append(np.arange(first, self._point_count), np.where(is_faulty, np.nan, values))
        measurements: list[Measurement] = []
        for end in range(
            max(length, first + MODEL_RATE - first % MODEL_RATE), self._point_count + 1, MODEL_RATE
        ):
            if np.isfinite(window := self._values.get_values(end - length, end)).all():
                extractor = BandPowerSettings("").create_extractor(MODEL_RATE)
                extractor.add_samples(np.arange(float(length)), window, flags[:0])
                if not isinstance(powers := extractor.extract(0, length), Reason):
                    measurements.append((end - 1 - first, *powers))
        return measurements

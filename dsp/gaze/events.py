"""The gaze stage: fixations, saccades and blinks, dwell time in areas, and alerts for unscanned areas."""

import math

import numpy as np
from msgspec.structs import replace

from ...bus import messages
from ...bus.messages import STALE, TRACKING_LOST, WARMING_UP, GazeEvent, GazeFeature, Header, UnscannedAlert
from ...bus.streams import Stream
from ...kernels import gaze_events as kernel
from ...kernels.gaze_events import TICK_RATE
from ..stages import StageMessage, StreamStage, replace_nan
from .channels import GazeConverter, GazeSettings
from .classifier import GazeClassifier

DWELL_TICKS = 10 * TICK_RATE
MIN_TRACKED_FRACTION = 0.5
"""The fraction of a second below which its measures are invalid."""
_PUPIL_QUEUE_SIZE = 1024
_RUN_TYPES = np.array(
    [kernel.FIXATION, kernel.SACCADE, kernel.OSCILLATION, kernel.FIXATION, kernel.BLINK, kernel.NO_RUN]
)
"""The kernel's run type for each of the classifier's `LABELS`. Pursuit counts as fixation."""


class GazeTick(Header):
    """Gaze during the tick that ends at `t`. It goes to the models, and not onto the bus."""

    tracked: float
    visible: float
    """Seconds in which the eyes were visible. `tracked` also counts blinks."""
    pupil: float | None
    fixation: list[float] | None
    """The start, x and y of the fixation in progress."""
    areas: dict[str, list[float]]


class NominalGazeEvent(Header):
    """A fixation or saccade on the nominal scale of a stream without geometry. It goes to the models only."""

    event: GazeEvent


class GazeEventDetector(StreamStage):
    """The gaze stage of one stream. A message is produced once the first sample after its `t` has a final label."""

    state_fields = ("channels", "classifier", "_queue", "_state", "_tick", "_elapsed", "_recent", "_unseen")

    def __init__(self, stream: Stream, settings: GazeSettings) -> None:
        self.channels = GazeConverter(stream, settings)
        self.classifier = GazeClassifier()
        self._areas = self.channels.areas
        self._boxes = np.array(list(self._areas.values()), float).reshape(-1, 4)
        self._timeouts = [area.unscanned or math.inf for area in settings.get_areas().values()]
        self._queue = np.zeros((_PUPIL_QUEUE_SIZE, 2))
        self._state = np.zeros(kernel.FIELD_COUNT + len(self._areas))
        self._state[kernel.TIME] = -math.inf
        self._tick: int | None = None
        self._elapsed = 0
        """The number of ticks closed."""
        self._recent = np.zeros((DWELL_TICKS, 2 + len(self._areas)))
        """A ring buffer with a row per tick: seconds with the eyes visible, pupil size, and seconds in each area."""
        self._recent[:, 1] = math.nan
        self._unseen = [0.0] * len(self._areas)
        """Seconds since gaze was in each area. A loss of tracking begins as a blink, so neither counts."""

    def process(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[StageMessage]:
        points = self.channels.process(times, values, flags)
        samples = self.classifier.process_arrays(points[0], points[1], points[2])
        records = kernel.accumulate_events(points, samples, _RUN_TYPES, self._boxes, self._queue, self._state)
        results = []
        for row, record_type, end, start, x, y, *sums in records.tolist():
            if record_type == kernel.TICK:
                headers = self._advance_to_tick(int(end), None if math.isnan(start) else [start, x, y], sums)
                results += [StageMessage(int(row), header) for header in headers]
            else:
                event = self._create_event(record_type, start, end, x, y)
                if not (self.channels.has_geometry or isinstance(event, messages.BlinkEvent)):
                    results.append(StageMessage(int(row), NominalGazeEvent(t=end, event=event)))
                    event = self._replace_nominal_angles(event, x, y, values[int(row)])
                results.append(StageMessage(int(row), event))
        return results

    def report_stale(self, now: float) -> list[StageMessage]:
        feature = GazeFeature(t=now, tracked=0.0).with_reason(STALE)
        return [] if self._tick is None else [StageMessage(0, feature)]

    def _create_event(self, run_type: float, start: float, end: float, x: float, y: float) -> GazeEvent:
        """Return the event for a run. For a saccade, `x` and `y` hold its amplitude and peak speed."""
        duration = end - start
        if run_type == kernel.FIXATION:
            area = self._find_area(x, y)
            return messages.FixationEvent(t=end, start=start, duration=duration, x=x, y=y, area=area)
        if run_type == kernel.SACCADE:
            return messages.SaccadeEvent(t=end, start=start, duration=duration, amplitude=x, peak=y)
        return messages.BlinkEvent(t=end, start=start, duration=duration)

    def _replace_nominal_angles(self, event: GazeEvent, x: float, y: float, sample: np.ndarray) -> GazeEvent:
        """Return `event` with its measures `x` and `y` scaled by the resolution in `sample`, or else as None."""
        is_fixation = isinstance(event, messages.FixationEvent)
        factor = self.channels.compute_scale_correction(sample)
        if factor is None or (is_fixation and not self.channels.has_centre):
            first = second = None
        else:
            first, second = x * factor, y * factor
        return (
            replace(event, x=first, y=second) if is_fixation else replace(event, amplitude=first, peak=second)
        )

    def _find_area(self, x: float, y: float) -> str | None:
        """Return the smallest area that contains the point, so that an instrument precedes the panel around it."""
        sizes = {
            name: (right - left) * (bottom - top)
            for name, (left, top, right, bottom) in self._areas.items()
            if left <= x <= right and top <= y <= bottom
        }
        return min(sizes, key=sizes.__getitem__, default=None)

    def _advance_to_tick(self, tick: int, fixation: list[float] | None, sums: list[float]) -> list[Header]:
        """Return the messages of `tick`, after those of the ticks without samples before it."""
        headers = []
        if self._tick is not None:
            # More empty ticks than the ring buffer holds would change nothing.
            for empty_tick in range(max(self._tick + 1, tick - DWELL_TICKS), tick):
                headers += self._close_tick(empty_tick, None, [0.0, 0.0, math.nan] + [0.0] * len(self._areas))
        self._tick = tick
        return headers + self._close_tick(tick, fixation, sums)

    def _close_tick(self, tick: int, fixation: list[float] | None, sums: list[float]) -> list[Header]:
        """Store the `sums` of `tick`. Return its summary, any alerts, and a feature once a second."""
        self._recent[(tick - 1) % DWELL_TICKS] = sums[1:]
        self._elapsed += 1
        t, (tracked, visible_sum, pupil, *dwell_times) = tick / TICK_RATE, sums
        tracked, visible = min(tracked, 1 / TICK_RATE), min(visible_sum, 1 / TICK_RATE)
        pupil = replace_nan(pupil)
        headers: list[Header] = [
            GazeTick(t=t, tracked=tracked, visible=visible, pupil=pupil, fixation=fixation, areas=self._areas)
        ]
        for index, name in enumerate(self._areas):
            previous, is_scanned = self._unseen[index], dwell_times[index] >= kernel.MIN_FIXATION_TIME
            self._unseen[index] = unseen = 0.0 if is_scanned else previous + visible_sum
            if previous < self._timeouts[index] <= unseen:
                text = f"{name} has not been looked at for {round(unseen, 1):g} s"
                headers.append(UnscannedAlert(t=t, area=name, seconds=unseen, text=text))
        return headers if tick % TICK_RATE else [*headers, self._compute_feature(tick)]

    def _compute_feature(self, tick: int) -> GazeFeature:
        first = (tick - TICK_RATE) % DWELL_TICKS
        seconds, pupils = self._recent[first : first + TICK_RATE, :2].T.tolist()
        tracked = min(sum(seconds), 1.0)
        if tracked < MIN_TRACKED_FRACTION:
            reason = WARMING_UP if self._elapsed < TICK_RATE else TRACKING_LOST
            return GazeFeature(t=tick / TICK_RATE, tracked=tracked).with_reason(reason)
        pupils = [pupil for pupil in pupils if not math.isnan(pupil)]
        total, _, *dwell_times = self._recent.sum(axis=0).tolist()
        dwell = {name: time / total for name, time in zip(self._areas, dwell_times, strict=True)}
        pupil = sum(pupils) / len(pupils) if pupils else None
        return GazeFeature(t=tick / TICK_RATE, tracked=tracked, pupil=pupil, dwell=dwell)

"""The stage that publishes one `EegFeature` per second for all EEG channels of a stream."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from ...bus.messages import STALE, WARMING_UP, EegFeature, Reason
from ...bus.streams import Stream
from ...kernels.quality import CLIPPED, GAP, MISSING, PAUSED, WRONG_RATE
from ..quality.checker import BRIDGED, get_fault_reason
from ..quality.windows import get_invalid_reason
from ..stages import StageMessage, StreamStage
from .artifacts import ArtifactDetector
from .channel_names import get_microvolts_per_unit
from .spectrum import BANDS, SpectrumAnalyzer

MIN_CLEAN_FRACTION = 0.5


class EegStage(StreamStage):
    """Analyses the `columns` of `stream`. Windows count samples from the first, and overlap by half."""

    state_fields = ("_values", "_flags", "_row_count", "_window_count", "_detector")

    def __init__(self, stream: Stream, columns: list[int]) -> None:
        self._names = [stream.channels[column].name for column in columns]
        is_contiguous = columns[-1] - columns[0] + 1 == len(columns)
        self._columns = slice(columns[0], columns[-1] + 1) if is_contiguous else np.array(columns)
        gains = [get_microvolts_per_unit(stream.channels[column].unit) for column in columns]
        self._unit = "uV^2" if any(gains) else ""
        self._lacks_unit = np.array([bool(self._unit) and not gain for gain in gains])
        """Such a channel cannot be averaged with those that have a unit."""
        self._gains = np.array([gain or 1.0 for gain in gains])
        self._analyzer = SpectrumAnalyzer(stream.rate)
        self._detector = ArtifactDetector(len(columns), bool(self._unit))
        self._values = np.zeros((self._analyzer.length, len(columns)))
        self._flags = np.zeros(self._values.shape, np.uint16)
        self._row_count, self._window_count = self._analyzer.step, 0

    def process(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> list[StageMessage]:
        messages, start, length, step = [], 0, self._analyzer.length, self._analyzer.step
        while start < len(times):
            stop = min(len(times), start + length - self._row_count)
            rows = slice(self._row_count, self._row_count + stop - start)
            self._values[rows] = values[start:stop, self._columns]
            self._flags[rows] = flags[start:stop, self._columns]
            self._row_count, start = rows.stop, stop
            if self._row_count == length:
                self._values[step:] *= self._gains
                messages.append(StageMessage(stop - 1, self._compute_feature(times.item(stop - 1))))
                self._values[:step], self._flags[:step] = self._values[step:], self._flags[step:]
                self._row_count, self._window_count = step, self._window_count + 1
        return messages

    def report_stale(self, now: float) -> list[StageMessage]:
        has_started = self._window_count or self._row_count > self._analyzer.step
        feature = EegFeature(t=now, unit=self._unit).with_reason(STALE)
        return [StageMessage(0, feature)] if has_started else []

    def _compute_feature(self, now: float) -> EegFeature:
        feature = EegFeature(t=now, unit=self._unit)
        if not self._window_count:
            return feature.with_reason(WARMING_UP)
        # The first row has no weight, and its timing flags describe the interval before the window.
        flags = np.bitwise_or.reduce(self._flags[1:], axis=0)
        gap_reason = get_invalid_reason(self._flags[1:, 0] & (GAP | BRIDGED))
        measures = self._analyzer.measure_window(self._values)
        has_gap = (flags & MISSING > 0) | bool(gap_reason)
        codes = self._detector.classify_window(measures, has_gap, flags & CLIPPED > 0)
        codes = np.where(self._lacks_unit, "unknown_unit", codes)
        is_clean = codes == ""
        artifacts = {name: code for name, code in zip(self._names, codes.tolist(), strict=True) if code}
        feature = replace(feature, clean_fraction=float(is_clean.mean()), artifacts=artifacts)
        # At a wrong rate, every bin has a wrong frequency.
        if reason := gap_reason or get_fault_reason(flags.item(0) & (PAUSED | WRONG_RATE)):
            return feature.with_reason(reason)
        if is_clean.mean() < MIN_CLEAN_FRACTION:
            return feature.with_reason(self._describe_artifacts(artifacts))
        powers = measures.powers[is_clean]
        missing_bands = (None,) * (len(BANDS) - powers.shape[1])
        clean_names = (name for name in self._names if name not in artifacts)
        channels = {
            name: (*row, *missing_bands) for name, row in zip(clean_names, powers.tolist(), strict=True)
        }
        means = dict(zip(BANDS, powers.mean(axis=0).tolist(), strict=False))
        theta, alpha, beta = means["theta"], means["alpha"], means.get("beta")
        return replace(
            feature,
            **means,
            theta_alpha=theta / alpha if alpha else None,
            engagement=beta / (alpha + theta) if beta is not None and alpha + theta else None,
            channels=channels,
        )

    def _describe_artifacts(self, artifacts: dict[str, str]) -> Reason:
        # The text omits the counts, since the debrief groups invalid spans by it.
        [(code, _)] = Counter(artifacts.values()).most_common(1)
        return (
            WARMING_UP if code == WARMING_UP.code else Reason("artifacts", f"too few clean channels ({code})")
        )

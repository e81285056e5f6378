"""Electroencephalography: band powers and artefact flags. `dsp/eeg/` holds the stage.

It has no `default_band` and no `quality` limits, so `signal/` is unfiltered, and one dead electrode does not
invalidate the samples of the others.
"""

import numpy as np

from ...bus.messages import EegFeature, Reason
from ...bus.streams import Stream
from ...core.errors import InputError
from ..eeg.artifacts import MAX_FLAT_SECONDS
from ..eeg.channel_names import MIN_RATE, get_microvolts_per_unit
from ..eeg.spectrum import BANDS, WINDOW_SECONDS, SpectrumAnalyzer
from ..features import FeatureExtractor, FeatureSettings, FeatureValues, SampleExtractor
from .base import Display, FeatureOutput, PresetInput, SignalKind
lazy from ..eeg.stage import EegStage

MAX_VALUES_PER_SECOND = 1 << 20
"""The limit on channels times rate, which bounds the stage's window. A larger stream is only recorded."""
MODEL_RATE = 128


def _create_stage(stream: Stream, _: None) -> EegStage | None:
    columns = [column for column, channel in enumerate(stream.channels) if channel.kind == "eeg"]
    is_supported = stream.sample_rate >= MIN_RATE and 0 < len(columns) * stream.rate <= MAX_VALUES_PER_SECOND
    return EegStage(stream, columns) if is_supported else None


class BandPowerSettings(FeatureSettings, frozen=True, tag="band_power"):
    """The logarithm of each band's fraction of one channel's power.

    Each is the median over the window's periodograms, so that occasional blinks have little effect.
    """

    measures = tuple(BANDS)
    baseline_terms = dict.fromkeys(("theta", "alpha", "beta"), ("usual",))
    scale_dependent = ()

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return _BandPowerExtractor(rate)

    def validate(self, rate: float, window: float) -> None:
        if window < WINDOW_SECONDS or rate < 2 * BANDS["gamma"][1] or rate % 1:
            raise InputError(
                f"The EEG bands of {self.name!r} need window >= {WINDOW_SECONDS:g} s and an integer rate >= 90 Hz, "
                f"not {window:g} s and {rate:g} Hz. Lengthen the window, or omit eeg from --signals."
            )


class _BandPowerExtractor(SampleExtractor):
    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._analyzer = SpectrumAnalyzer(rate)

    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        values, analyzer = self.series.get_values(start, end), self._analyzer
        segments = np.lib.stride_tricks.sliding_window_view(values, analyzer.length)[:: -analyzer.step]
        measures = analyzer.measure_window(np.array(segments.T, order="C"))
        totals = measures.powers.sum(axis=1)
        # Resampling a constant leaves rounding errors of about 1e-16 of its value.
        has_signal = (measures.flat_seconds < MAX_FLAT_SECONDS) & (totals > (1e-11 * values[-1]) ** 2)
        if has_signal.mean() <= 0.5:
            return Reason("flat", "flat")
        return np.log(np.median(measures.powers[has_signal] / totals[has_signal, None], axis=0) + 1e-6)


KIND = SignalKind(
    name="eeg",
    min_rate=MIN_RATE,
    create_stream_stage=_create_stage,
    outputs=(
        FeatureOutput(
            message_type=EegFeature,
            # The unit of the powers depends on the source, so each message states it.
            units=dict.fromkeys(("engagement", "theta_alpha", *BANDS), ""),
            title="EEG engagement",
            short_title="EEG",
            decimals=2,
        ),
    ),
    warmup_rate=MODEL_RATE,
    presets={"physiology": PresetInput(MODEL_RATE, (BandPowerSettings(""),))},
    get_gain=lambda unit: get_microvolts_per_unit(unit) or 1.0,
    model_channels=("Fz", "Cz", "Pz", "Oz"),
    samples_are_graded=False,
    display=Display(order=50, color="#8fe3cf", needs_close_up=True),
)

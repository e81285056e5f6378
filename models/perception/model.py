"""The model type `perception`, which predicts from gaze whether the pilot perceived a warning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from ...bus.messages import TRACKING_LOST, MissedWarningAlert, Reason, WarningIntent
from ...bus.publisher import Sink
from ...bus.warning_markers import EXCLUSION_TEXTS
from ..savable import SavableModel
from ..windowed.recipe import SignalSettings
from .gaze_features import compute_features
from .network import ShrinkageNetwork
from .warning_tracker import ActiveWarning, WarningMarkers, WarningTracker

PERCEIVED, MISSED, PENDING = "perceived", "missed", "pending"
MIN_TRACKED_TO_PREDICT = 0.75
"""The tracked fraction of a window that a prediction needs. One fixation can show that a warning was perceived."""
MIN_TRACKED_FOR_MISSED = 0.9
"""The tracked fraction that the label "missed" needs, since a fixation may have been in the untracked part."""


@dataclass(frozen=True)
class PerceptionModel(SavableModel):
    """A trained ensemble and the markers that delimit its warnings, as a `registry.Model`."""

    network: ShrinkageNetwork
    markers: WarningMarkers
    signals = (SignalSettings("gaze", "gaze", 60),)

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> PerceptionRecognizer:
        return PerceptionRecognizer(self, name, choices.get("gaze"), sink)

    def to_tree(self) -> dict[str, Any]:
        return {"network": self.network.to_tree(), "markers": msgspec.to_builtins(self.markers)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        network = ShrinkageNetwork.from_tree(tree["network"])
        return cls(network, msgspec.convert(tree["markers"], WarningMarkers))


class PerceptionRecognizer(WarningTracker):
    """Publishes an intent at each step of a warning, and an alert if it ends unperceived and unacknowledged."""

    def __init__(self, model: PerceptionModel, name: str, choice: str | None, sink: Sink) -> None:
        super().__init__(model.markers, choice, sink, name)
        self._network = model.network

    def process_warning(self, warning: ActiveWarning, seconds: float, is_final: bool) -> None:
        tracked = self.compute_tracked_fraction(warning, seconds)
        reason = self.input_error_reason or (TRACKING_LOST if tracked < MIN_TRACKED_TO_PREDICT else None)
        reason = reason or self._update_probability(warning, seconds)
        probability = warning["max_probability"]
        if probability >= self._network.threshold:
            label, reason = PERCEIVED, None
        else:
            label = MISSED if is_final else PENDING
            reason = reason or (TRACKING_LOST if is_final and tracked < MIN_TRACKED_FOR_MISSED else None)
        record = self.get_record(warning)
        if is_final and (exclusion := self.matcher.get_exclusion(record)):
            reason = Reason(exclusion, f"the warning was {EXCLUSION_TEXTS[exclusion]}")
        acknowledged = self.matcher.get_acknowledgement(record)
        fields: dict[str, Any] = {key: warning[key] for key in ("id", "onset", "area")}
        fields["acknowledged"] = acknowledged
        t, scores = warning["onset"] + seconds, {PERCEIVED: probability, MISSED: 1 - probability}
        if reason:
            label = scores = None
        intent = WarningIntent(t=t, label=label, scores=scores, final=is_final, tracked=tracked, **fields)
        self.send_intent(intent.with_reason(reason))
        if label == MISSED and acknowledged is None:
            text = f"The {warning['area'] or 'last'} warning went unnoticed for {seconds:g} s."
            self.send_alert(MissedWarningAlert(t=t, text=text, **fields))

    def _update_probability(self, warning: ActiveWarning, seconds: float) -> Reason | None:
        """Update `max_probability` from the first `seconds` of `warning`, or return why there is no prediction."""
        window = self.get_gaze_window(warning, seconds)
        if self._network.requires_area and window.target is None:
            detail = f"{warning['area']!r} is not one of the gaze source's"
            return Reason("unknown_area", f"the model needs the warning's area, and {detail}")
        if not len(window.fixations):
            return Reason("no_fixations", "no fixations")
        row = compute_features(window)
        if missing := ", ".join(self._network.find_missing_features(row)[:3]):
            return Reason("missing_measure", f"the model needs {missing}, which this gaze does not give")
        probability = float(self._network.compute_probabilities(row[None])[0])
        warning["max_probability"] = max(warning["max_probability"], probability)
        return None

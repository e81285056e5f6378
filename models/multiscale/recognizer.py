"""Publishes a multi-scale model's results and alerts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...bus.messages import (
    ForecastAlert,
    ForecastAxis,
    ForecastTarget,
    MultiscaleIntent,
    Reason,
    join_reasons,
)
from ...bus.publisher import Sink
from ...bus.streams import BUTTON, Stream
from ...bus.topics import ALERT, INTENT
from ...core.control_scale import get_control_scale, parse_control_scales
from ...dsp.kinds.registry import get_kind
from ...dsp.topic_publisher import TopicPublisher
from ..elm.model import smooth_outputs
from ..recognizer import Recognizer
from ..windowed.classifier import WindowClassifier
from .features import FeatureRecognizer
lazy from .model import MultiscaleModel

MAX_DRIVERS = 5
_NOT_A_NUMBER = Reason("not_a_number", "the model's output is not a number")


class MultiscaleRecognizer(FeatureRecognizer):
    """Publishes a `MultiscaleIntent` at each step of `model`, and a `ForecastAlert` for each expected event."""

    state_fields = (*FeatureRecognizer.state_fields, "_publisher", "_state", "_contributions", "_last_time")

    def __init__(self, model: MultiscaleModel, name: str, choices: Mapping[str, str], sink: Sink) -> None:
        self._model, self._publisher = model, TopicPublisher(sink)
        self._intent_topic, self._alert_topic = (
            INTENT.format_topic(name),
            ALERT.format_topic(name, "forecast"),
        )
        self._state, self._last_time = model.create_state(), -math.inf
        self._contributions = np.zeros(len(model.used_signals) * len(model.offsets) + 1)
        """The state of the moving average of each signal's contribution to each output."""
        self._used_names = {
            i: model.recipe.signal_names[i] for i in np.flatnonzero(model.used_signals).tolist()
        }
        self._constant_fields: dict[str, Any] = {"label": None, "scores": None, "window": model.recipe.memory}
        if model.horizon:
            self._constant_fields["horizon"] = model.horizon
        if model.task == "regression":
            self._constant_fields["value"] = None
        super().__init__(model.recipe, choices)

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        super().open_source(source, streams)
        errors = " ".join(str(self._inputs[i].error) for i in self._used_names if self._inputs[i].error)
        is_supported = self._model.is_supported(np.array([[not item.error for item in self._inputs]]))[0]
        self.input_error, self.input_warning = ("", errors) if is_supported else (errors, "")
        self.requires_all_inputs = not is_supported
        if (model := self._model).horizon:
            axes = [] if model.event_patterns else self._list_forecast_axes(streams)
            self.forecast_target = ForecastTarget(
                horizon=model.horizon, labels=model.labels[1:], markers=list(model.event_patterns), axes=axes
            )

    def _list_forecast_axes(self, streams: Mapping[str, Stream]) -> list[ForecastAxis]:
        """Return an axis for each label: the channel of the input with that name, or else any of that name."""
        channels = {
            name.casefold(): (source, column)
            for source, stream in sorted(streams.items(), reverse=True)
            for column, channel in enumerate(stream.channels)
            if get_kind(channel.kind).is_control_axis and channel.type != BUTTON
            for name in (channel.role, channel.name)
        }
        for item in self._inputs:
            if item.signal.encoding == "control":
                channels |= {
                    item.signal.role.casefold(): (s, columns[0]) for s, columns in item.channels.items()
                }
        scales = parse_control_scales(self._model.training.get("label_options", {}).get("control_scale"))
        axes = []
        for label in self._model.labels[1:]:
            if match := channels.get(label.casefold()):
                source, column = match
                scale = get_control_scale(label, streams[source].channels[column].unit, scales) or 1.0
                axes.append(ForecastAxis(source=source, channel=column, label=label, scale=scale))
        return axes

    def process_row(self, t: float, row: np.ndarray, faults: list[Reason | None]) -> None:
        model, present = self._model, np.array([fault is None for fault in faults])
        restarts, self._last_time = np.array([t - self._last_time > 1.5 * self.recipe.step]), t
        values, valid, alerts, _ = model.predict(row[None], present[None], restarts, self._state)
        missing = {name: fault for i, name in self._used_names.items() if (fault := faults[i])}
        fields = self._constant_fields | {
            "t": t,
            "missing": {name: fault.code for name, fault in missing.items()},
        }
        if not valid[0]:
            self._contributions[:] = 0
            reason = (
                _NOT_A_NUMBER if model.is_supported(present[None])[0] else join_reasons([*missing.values()])
            )
            self._publisher.send(
                self._intent_topic, MultiscaleIntent(**fields, inputs=()).with_reason(reason)
            )
            return
        scores: list[float] = values[0].tolist()
        if model.task == "regression":
            fields["value"] = scores[0]
        else:
            fields["label"] = model.labels[scores.index(max(scores))]
            fields["scores"] = dict(zip(model.labels, scores, strict=True))
        contributions = self._explain_result(row, present, restarts, scores)
        inputs = {name: contributions[i] for i, name in self._used_names.items() if name not in missing}
        drivers = dict(sorted(inputs.items(), key=lambda item: -abs(item[1]))[:MAX_DRIVERS])
        self._publisher.send(
            self._intent_topic, MultiscaleIntent(**fields, inputs=tuple(inputs), drivers=drivers)
        )
        if (index := int(alerts[0])) >= 0:
            self._send_alert(t, model.labels[index], scores[index])

    def _explain_result(
        self, row: np.ndarray, present: np.ndarray, restarts: np.ndarray, scores: list[float]
    ) -> list[float]:
        """Return each signal's contribution to the rating, or to the log-odds of two labels.

        Those are the most probable event against "none" or, in a classification, the first against the second label.
        """
        model = self._model
        flat = model.compute_contributions(row, present).reshape(1, -1)
        flat = smooth_outputs(flat, restarts, self.recipe.step, model.smoothing, self._contributions)
        contributions = flat.reshape(len(present), -1)
        if model.task == "regression":
            return contributions[:, 0].tolist()
        is_forecast = model.task == "forecast"
        ranking = sorted(range(is_forecast, len(scores)), key=lambda index: -scores[index])
        return (contributions[:, ranking[0]] - contributions[:, 0 if is_forecast else ranking[1]]).tolist()

    def _send_alert(self, t: float, label: str, probability: float) -> None:
        horizon = self._model.horizon or 0.0
        text = f"{label} is expected within {horizon:g} s (probability {probability:.0%})."
        alert = ForecastAlert(t=t, text=text, expected=label, probability=probability, horizon=horizon)
        self._publisher.send(self._alert_topic, alert)

    def reset_baseline(self) -> None:
        super().reset_baseline()
        self._last_time = -math.inf

    def inherit_state(self, predecessor: Recognizer) -> None:
        """Also continue the sequence numbers, and raise no second alert for an event that is already expected."""
        super().inherit_state(predecessor)
        if isinstance(predecessor, MultiscaleRecognizer | WindowClassifier):
            self._publisher.restore(predecessor._publisher.snapshot())
        if not isinstance(predecessor, MultiscaleRecognizer):
            return
        old, new = predecessor._model, self._model
        if (old.labels, old.horizon, old.recipe.step) == (new.labels, new.horizon, new.recipe.step):
            self._state[1], self._last_time = predecessor._state[1].copy(), predecessor._last_time

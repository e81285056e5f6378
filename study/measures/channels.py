"""Measures from a channel's own samples: controls, flight parameters and a device's own rates."""

import math
from collections.abc import Mapping

import numpy as np

from ...bus.streams import Channel
from .samples import ChannelSums
from .segments import SegmentSums, Selection
from .signal import Column, Curve, MeasuredSignal, Values, format_identifier, format_unit_suffix


class LevelSignal(MeasuredSignal):
    """Only the mean of a channel, times `gain`, in the column `columns[0]`."""

    def __init__(
        self,
        group: str,
        source: str,
        channel: Channel,
        columns: list[Column],
        sums: ChannelSums,
        gain: float = 1,
    ) -> None:
        super().__init__(group, source, channel.name, columns)
        self._sums, self._gain = sums, gain
        self._weights = next(iter(sums.sums.values()), None)

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._weights.get_weight(selection) if self._weights else 0.0

    def get_mean(self, quantity: str, selection: Selection) -> float:
        """Return the mean of `quantity`, a key of `ChannelSums.sums`."""
        return sums.get_mean(selection) if (sums := self._sums.sums.get(quantity)) else math.nan

    def list_curves(self) -> list[Curve]:
        if not (offsets := self._sums.sums.get("offset")):
            return []
        integrals = self._gain * (offsets.sums + self._sums.reference * offsets.weights)
        return [Curve(self.columns[0], SegmentSums(integrals, offsets.weights))]

    def compute_values(self, selection: Selection, label: str) -> Values:
        return {
            self.columns[0].name: self._gain * (self._sums.reference + self.get_mean("offset", selection))
        }


class ParameterSignal(LevelSignal):
    """The mean and deviation of a channel, and its error against `targets`, which are by label or "" for all."""

    def __init__(
        self, source: str, channel: Channel, sums: ChannelSums, targets: Mapping[str, float]
    ) -> None:
        name, suffix, unit = format_identifier(channel.name), format_unit_suffix(channel.unit), channel.unit
        subject = f"{channel.name}, as an angle" if sums.period else channel.name
        columns = [
            Column(f"{name}_mean{suffix}", unit, f"Mean of {subject}.", period=sums.period),
            Column(f"{name}_sd{suffix}", unit, f"Standard deviation of {subject}."),
        ]
        if targets:
            columns.append(
                Column(f"{name}_rms_error{suffix}", unit, f"RMS distance of {subject} from its target.")
            )
        super().__init__(name, source, channel, columns, sums)
        self._targets = targets

    def compute_values(self, selection: Selection, label: str) -> Values:
        if period := self._sums.period:
            sine, cosine = self.get_mean("sine", selection), self.get_mean("cosine", selection)
            mean = math.atan2(sine, cosine) * period / math.tau
            mean = mean if self._sums.is_signed else round(mean, 9) % period
            variance = -2 * math.log(max(math.hypot(sine, cosine), 1e-300)) * (period / math.tau) ** 2
        else:
            offset = self.get_mean("offset", selection)
            mean, variance = self._sums.reference + offset, self.get_mean("square", selection) - offset**2
        target = self._targets.get(label.casefold(), self._targets.get(""))
        error = "no target" if target is None else math.sqrt(self.get_mean(f"error:{target}", selection))
        values = mean, float(np.sqrt(np.maximum(variance, 0))), error
        return {column.name: value for column, value in zip(self.columns, values, strict=False)}


class ControlSignal(ParameterSignal):
    """The position and the activity of a control axis."""

    activity_reason = ""
    """If set, why the activity cannot be measured."""

    def __init__(
        self, source: str, channel: Channel, sums: ChannelSums, targets: Mapping[str, float]
    ) -> None:
        super().__init__(source, channel, sums, targets)
        name, suffix, unit = self.group, format_unit_suffix(channel.unit), channel.unit or "1"
        self._activity_columns = [
            Column(
                f"{name}_travel{suffix}_per_min", f"{unit}/min", f"Distance that {channel.name} moved.", 1
            ),
            Column(f"{name}_reversal_rate_per_min", "1/min", f"Changes of direction of {channel.name}.", 1),
            Column(f"{name}_duty_cycle_fraction", "", f"Time in which {channel.name} was moving.", 1),
            Column(f"{name}_aggressiveness{suffix}_per_s", f"{unit}/s", f"RMS speed of {channel.name}.", 1),
        ]
        self.columns += self._activity_columns

    def compute_values(self, selection: Selection, label: str) -> Values:
        quantities = "travel", "reversals", "moving", "squared_speed"
        travel, reversals, moving, squared_speed = (self.get_mean(name, selection) for name in quantities)
        values = 60 * travel, 60 * reversals, moving, math.sqrt(squared_speed)
        values = [self.activity_reason or value for value in values]
        activity = {column.name: value for column, value in zip(self._activity_columns, values, strict=True)}
        return {**super().compute_values(selection, label), **activity}

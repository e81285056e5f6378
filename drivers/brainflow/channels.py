"""Derives channels, with their kinds and units, from a BrainFlow board description."""

from collections.abc import Mapping
from typing import Any

from ...bus.streams import Channel

_ELECTRODE_GROUPS = ("eeg", "ecg", "emg", "eog", "exg")
_MICROSIEMENS_BOARDS = {"emotibit"}
"""BrainFlow states a unit only for electrodes. The EDA of other boards may be a voltage or a resistance."""


def build_channels(board: str, description: Mapping[str, Any]) -> dict[int, Channel]:
    """Return the channels by row of BrainFlow's data, without the timestamp and the counter.

    `description` is from `BoardShim.get_board_descr`. It lists a general-purpose electrode under several groups,
    such as `eeg_channels` and `ecg_channels`. Only the user knows what such an electrode measures.
    """
    rows_by_group = {
        key.removesuffix("_channels"): rows for key, rows in description.items() if key.endswith("_channels")
    }
    eeg_names = dict(
        zip(rows_by_group.get("eeg", ()), description.get("eeg_names", "").split(","), strict=False)
    )
    channels: dict[int, Channel] = {}
    counts: dict[str, int] = {}
    for row in sorted({row for rows in rows_by_group.values() for row in rows}):
        groups = [group for group, rows in rows_by_group.items() if row in rows]
        electrode_groups = [group for group in groups if group in _ELECTRODE_GROUPS]
        group = "exg" if electrode_groups[1:] else (electrode_groups or groups)[0]
        counts[group] = counts.get(group, 0) + 1
        name = (group == "eeg" and eeg_names.get(row)) or f"{group}{counts[group]}"
        if group == "eda":
            channels[row] = Channel(name, "eda", "uS" if board in _MICROSIEMENS_BOARDS else "a.u.")
        elif "ppg" in groups:
            # Of a Muse's three channels, only the second carries the pulse on every model.
            channels[row] = Channel(
                name, "other" if board.startswith("muse") and counts[group] != 2 else "ppg"
            )
        else:
            channels[row] = Channel(
                name, group if group in ("ecg", "eeg") else "other", "uV" if electrode_groups else ""
            )
    for name, kind in (("battery", "other"), ("marker", "marker")):
        if (row := description.get(f"{name}_channel")) is not None:
            channels[row] = Channel(name, kind)
    return channels

"""Lists the stages and models that read each channel of a source."""

from collections.abc import Mapping

from ...bus.streams import BUTTON_STATE_ROLE
from ...dsp.kinds.registry import get_kind
from ...models.recognizer import Recognizer
from .source import Connection

OPERATIONS = "operations"


def list_channel_analyses(
    source: str, connection: Connection, models: Mapping[str, Recognizer]
) -> list[list[str]]:
    """Return, for each channel of `source` in bus order, the names of the results that it contributes to."""
    channels = connection.stream.channels
    analyses: list[list[str]] = [[] for _ in channels]
    for column in connection.stage_columns:
        kind = get_kind(channels[column].kind)
        analyses[column] += [output.title.lower() for output in kind.outputs] or [f"{kind.name} events"]
    has_buttons = any(channel.role == BUTTON_STATE_ROLE for channel in channels)
    for column, channel in enumerate(channels):
        if channel.kind in connection.stream_stage_kinds:
            titles = [output.title.lower() for output in get_kind(channel.kind).outputs]
            analyses[column] += titles or [f"{channel.kind} events"]
        elif channel.kind == "marker" or channel.role == BUTTON_STATE_ROLE:
            analyses[column].append("button events" if has_buttons else "marker events")
    for column, is_operation in connection.operations.list_triggers():
        analyses[column].append(OPERATIONS if is_operation else f"{channels[column].type} events")
    for name, model in models.items():
        for column in model.list_columns(source):
            if column < len(analyses):  # The models' thread may not have seen a new layout yet.
                analyses[column].append(f"model {name}")
    return [list(dict.fromkeys(names)) for names in analyses]

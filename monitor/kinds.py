"""What the views need from the registry of signal kinds."""

from ..bus.control import ControlReply
from ..dsp.kinds.registry import load_kinds, load_outputs


def format_unit(unit: str) -> str:
    """Return `unit` as it is displayed after a number."""
    return {"1/min": "/min", "uS": "µS"}.get(unit, unit)


def describe_kinds() -> ControlReply:
    """Return, as JSON values, each installed kind's `Display` and each `FeatureOutput`, in registry order."""
    displays = {name: kind.display and kind.display._asdict() for name, kind in load_kinds().items()}
    outputs = [
        {
            "kind": name,
            # Without a unit, `short_title` does not identify the quantity.
            "title": output.short_title if output.units[output.displayed_field] else output.title,
            "field": output.displayed_field,
            "decimals": output.decimals,
            "unit": format_unit(output.units[output.displayed_field]),
            "converted_units": output.converted_units,
        }
        for name, output in load_outputs().items()
    ]
    return {"displays": displays, "outputs": outputs}

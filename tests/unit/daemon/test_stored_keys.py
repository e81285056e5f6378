"""The keys and tags that recordings store. A Python name may change only with `msgspec.field(name=...)`."""

import base64

import msgspec
from harness import ROOT

from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.recording.directory import _Ticket
from pilotd.daemon.recording.journal import EngineSetup, JournalEntry, SoftwareVersion
from pilotd.drivers.settings import SourceSettings
from pilotd.models.archive import unpack_tree
from pilotd.models.file import load_model

EXPECTED_KEYS = [
    # A journal entry, and its items.
    "name item at",
    "type=begin labels version flight_id part_index unix_time boot_id",
    "type=remark content",
    "type=setup",
    "type=beat",
    "type=end is_interrupted",
    "type=opened stream",
    "type=offset offset synchronised measured_at",
    "type=lost samples estimated",
    "type=notice text disconnected",
    "type=overrun active",
    "type=flush",
    "type=excluded samples",
    "type=status t state reason",
    "type=graded t reason fields reason_code",
    "type=tick t live",
    "type=idle t",
    "type=rebase",
    # A stream, and its channels.
    "name channels rate dtype type source_id hostname description profile",
    "names channels gaze notes recorded_only",
    "name kind unit type role scale offset reciprocal rails",
    # A source's settings, and its channels, filter, triggers, gaze and areas.
    "kind channels filter operations as_operations gaze",
    "kind name unit role scale offset",
    "low high order notch",
    "above below equals within hysteresis channel marker",
    "x y confidence pupil units pixels size distance field_of_view frame min_confidence areas",
    "box unscanned",
    # A ticket in .unfinished, its part and its labels.
    "file labels rig part",
    "flight_id index",
    "participant session task",
]


def describe_keys(properties):
    """Return the keys in a JSON schema's `properties`, and the value of its tag."""
    return " ".join(
        f"{key}={schema['enum'][0]}" if len(schema.get("enum", ())) == 1 else key
        for key, schema in properties.items()
    )


def test_stored_structs_keep_their_keys_and_tags():
    _, schemas = msgspec.json.schema_components([JournalEntry, SourceSettings, _Ticket])
    keys = [describe_keys(schema["properties"]) for schema in schemas.values() if "properties" in schema]
    assert sorted(keys) == sorted(EXPECTED_KEYS)


def test_stored_setup_keeps_its_keys():
    deployment = Deployment(load_model(ROOT / "tests" / "stored/v2/intent.npz"), {"ecg": "a"}, 2.5)
    text = EngineSetup({}, {"intent": deployment}, {}, SoftwareVersion("1.0", 7)).encode()
    tree = unpack_tree(base64.b64decode(text))
    assert tree["models"]["intent"].pop("model")
    assert tree == {
        "sources": {},
        "models": {"intent": {"inputs": {"ecg": "a"}, "max_lateness": 2.5}},
        "snapshot": {},
        "written_by": "1.0",
        "engine_version": 7,
    }
    assert EngineSetup.decode(text).encode() == text

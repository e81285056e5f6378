"""What vendors' tables do not state: which column is the time, in what unit, and which rows are samples."""

import re
from dataclasses import dataclass

from .table import TableLayout

_NO_NAME = "(?!)"


@dataclass(frozen=True)
class TableDialect:
    """The conventions of one program. Each pattern matches a whole column name, in any case."""

    signature: str = _NO_NAME
    """A table is of this dialect if any column matches."""
    time_columns: tuple[str, ...] = ()
    """In order of preference."""
    time_units: tuple[float, ...] = ()
    """The seconds per unit that the time may have if its heading states none, largest first."""
    nominal_rate: float = 0.0
    """Hz. It replaces a measured rate within 15% of it, since whole-second times repeat and skip."""
    origin_column: str = _NO_NAME
    """A date and time on the host's clock. The times are shifted so that the first row has this one."""
    text_columns: str = _NO_NAME
    """Text, even where a cell looks like a number."""
    has_status_text: bool = False
    """Whether its text columns hold the states of equipment, as opposed to an experiment's events."""
    irregular_columns: str = _NO_NAME
    """A table with such a column has a row per event, and so no fixed rate."""
    sample_cells: tuple[tuple[str, str], ...] = ()
    """Pairs of a column pattern and the text that it has on each row that is a sample."""
    sample_value_columns: str = _NO_NAME
    """A number in such a column replaces each non-empty text of `sample_cells`."""
    series_columns: tuple[tuple[str, str, str], ...] = ()
    """Columns that tell interleaved series apart: each one's pattern, and the pattern and replacement that
    convert its cell to a part of the stream's name."""
    recording_columns: str = _NO_NAME
    """They name the recording. The program can also export several recordings into one table."""
    invalid_flag_column: str = _NO_NAME
    """On a row where it is neither empty nor 0, `flagged_columns` are missing values."""
    flagged_columns: str = _NO_NAME
    batched_interval_column: str = _NO_NAME
    """Beat intervals in ms that arrive in batches. Each row has the arrival time of its batch."""


_DIALECTS = (
    # Shimmer Consensys prefixes each column with the device's name.
    TableDialect(
        r".+_Timestamp\w*_(UN)?CAL",
        time_columns=(r".+_Timestamp(Sync)?_(Formatted)?Unix_CAL", r".+_Timestamp\w*_CAL"),
        time_units=(1e-3,),
    ),
    # EmotiBit DataParser.
    TableDialect("EmotiBitTimestamp", irregular_columns="HR|BI|SA|SR"),
    # Polar Sensor Logger. The phone's timestamps have the jitter of the Bluetooth link.
    TableDialect(
        "Phone (Data RX )?timestamp",
        time_columns=("sensor timestamp", "Phone (Data RX )?timestamp"),
        origin_column="Phone timestamp",
        irregular_columns="(RR|PP)-interval",
        invalid_flag_column="blocker",
        flagged_columns="PP-interval",
        batched_interval_column="PP-interval",
    ),
    # Pupil Player's pupil_positions.csv has a row for each eye and detector. Older versions use other names.
    TableDialect(
        "pupil[_ ]timestamp|ellipse_center_x",
        time_columns=("pupil[_ ]timestamp", "(world_)?timestamp"),
        time_units=(1.0,),
        series_columns=(("(eye[_ ])?id", r"^(\d).*", r"eye\1"), ("method", r".*?([23]d).*", r"\1")),
    ),
    # Pupil Player's gaze.
    TableDialect("gaze_timestamp", time_columns=("gaze_timestamp",), time_units=(1.0,)),
    # Pupil Cloud's gaze.csv has a gaze estimate even while the eyes are closed.
    TableDialect("blink id", invalid_flag_column="blink id", flagged_columns="azimuth|elevation"),
    # Tobii Pro Lab gives events and other sensors their own rows.
    TableDialect(
        "Recording timestamp",
        time_columns=("Recording timestamp",),
        time_units=(1e-3, 1e-6),
        text_columns="Event( value)?|Presented (Stimulus|Media) name",
        sample_cells=(("Sensor", "Eye Tracker"), ("Event", "")),
        sample_value_columns="Gaze point (left |right )?X",
        recording_columns="(Participant|Recording) name",
    ),
    # Tobii Studio.
    TableDialect(
        "RecordingTimestamp",
        time_columns=("RecordingTimestamp",),
        time_units=(1.0, 1e-3, 1e-6),
        recording_columns="(Participant|Recording)Name",
    ),
    # The Tobii Pro SDK counts microseconds, which a script may have converted.
    TableDialect(
        "(system|device)_time_stamp",
        time_columns=("system_time_stamp", "device_time_stamp"),
        time_units=(1.0, 1e-3, 1e-6),
    ),
    # X-Plane's Data.txt.
    TableDialect(
        "(_real|_totl|missn),_time",
        time_columns=("_real,_time", "_totl,_time", "missn,_time"),
        time_units=(1.0,),
    ),
    # Garmin flight data logs.
    TableDialect(
        "Lcl Date",
        time_columns=("UTC Time", "Lcl Time"),
        nominal_rate=1.0,
        text_columns="AtvWpt|GPSfix",
        has_status_text=True,
    ),
)


def find_columns(table: TableLayout, pattern: str) -> list[int]:
    """Return the indices of the columns of `table` whose whole name matches `pattern`, in any case."""
    return [index for index, name in enumerate(table.names) if re.fullmatch(pattern, name, re.IGNORECASE)]


def find_dialect(table: TableLayout) -> TableDialect:
    """Return the first dialect whose signature `table` has, or else one without conventions."""
    return next((dialect for dialect in _DIALECTS if find_columns(table, dialect.signature)), TableDialect())

"""`pilotd review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.extras import require_extra
from .options import KindOption, RateOption, TimeColumnOption, load_recording, parse_kinds
lazy from ..drivers.files.registry import add_omitted_suffix
lazy from ..monitor.review.recordings import RecordingDirectory
lazy from ..monitor.review.server import run_review_server
lazy from ..study.data.corrections import read_corrections, report_orphan_sidecars, require_recording
lazy from ..study.data.directory import find_flights


def review(
    path: Annotated[
        Path,
        Argument(
            metavar="[FILE|DIRECTORY]", help="A recording in any installed format, or a directory of them."
        ),
    ] = Path(),
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")] = 0,
    kind: KindOption = None,
    rate: RateOption = None,
    time_column: TimeColumnOption = None,
) -> None:
    """Inspect and correct recordings on a timeline in a browser. It needs no daemon."""
    require_extra("monitor")
    read_options = {"rate": rate, "time_column": time_column, "kinds": parse_kinds(kind)}
    if path.is_dir():
        root, only_name = path.absolute(), ""
    else:
        # A file that cannot be opened is reported here, where the user can add the option that it needs.
        require_recording(path := add_omitted_suffix(path))
        load_recording([path], rate, time_column, kind)
        read_corrections(path)
        root, only_name = path.absolute().parent, path.name

    def list_names() -> list[str]:
        return [only_name] if only_name else [str(f.path.relative_to(root)) for f in find_flights(root)]

    # `list_names` raises `InputError` for a directory without recordings.
    report_orphan_sidecars(root / name for name in list_names())
    run_review_server(RecordingDirectory(lambda: root, only_name, read_options), list_names, port)

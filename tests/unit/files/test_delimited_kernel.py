"""The compiled parser of delimited text, against `float` and against the reader without it."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from harness import read_track

from pilotd.core.errors import InputError
from pilotd.drivers.files.tabular import columns, csv, time_column
from pilotd.kernels.delimited import DECLINED, parse_rows


def parse_cells(cells):
    data = np.frombuffer("".join(f"{cell}\n" for cell in cells).encode(), np.uint8)
    numbers = np.empty((len(cells), 1))
    size = parse_rows(data, ord(";"), ord("."), np.zeros(1, bool), numbers, np.empty_like(data))
    return None if size == DECLINED else numbers[:, 0]


@pytest.mark.parametrize("number_format", ["%r", "%.18e", "%.6E", "%+.15g"])
def test_numbers_equal_those_of_float(number_format):
    generator = np.random.default_rng(0)
    exponents = generator.choice(
        [*range(-150, 10), *range(40, 150)], 20_000
    )  # The others include exact ties.
    cells = [number_format % value for value in (generator.normal(size=20_000) * 10.0**exponents).tolist()]
    cells += ["-0.0", ".5", "5.", " 1700000000123456789 ", "9007199254740993"]
    numbers = parse_cells(cells)
    assert numbers is not None
    assert numbers.tobytes() == np.array([float(cell) for cell in cells]).tobytes()


@pytest.mark.parametrize(
    "cell",
    [
        "9007199254740993.0",
        "1" * 20,
        "1e400",
        "1e",
        "1.2.3",
        "-",
        ".",
        "1 2",
        "-na",
        "n",
        '"1',
        '"1"2',
        ".nan",
        "1;2",
        "",
    ],
)
def test_other_cells_are_declined(cell):
    assert parse_cells(["1", cell]) is None


@pytest.mark.parametrize("seed", range(12))
def test_reader_gives_the_same_result_without_the_kernel(tmp_path, monkeypatch, seed):
    generator = np.random.default_rng(seed)
    rows = [
        f"{generator.choice(['', '', 'é', ' up '])};{n / 10};{generator.normal()};{n}" for n in range(200)
    ]
    for row in ["", ";;;", "# a;1;2;3", '"a\nb";{};1;2', ";{};;NaN", ";{};1", ";{};1;2;;", ";;1;2"]:
        index = generator.integers(20, 200)
        rows[index] = row.format(index / 10)
    text = "\n".join(["event;time (s);x;y", *rows, ""])
    (path := tmp_path / "a.csv").write_text(text.replace(".", ".,"[seed % 2]), encoding="utf-8")
    assert_kernels_change_nothing(path, monkeypatch)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (",", ","), (" ", "."), ("\t", ",")])
def test_quotes_and_spaces_give_the_same_result_without_the_kernel(
    tmp_path, monkeypatch, separator, decimal, seed
):
    generator = np.random.default_rng(seed)
    labels = ['""', "up", "up", '"up"', '" a, b"', '"say ""go"""', '"#1"', "NA"] + ['5"', '"a"b'] * (seed % 2)

    def format_number(value):
        text = f"{value:.{generator.integers(1, 18)}f}".replace(".", decimal)
        return f'"{text}"' if separator == decimal or generator.random() < 0.3 else text

    rows = [
        [
            generator.choice(labels),
            f"{n}",
            generator.choice([format_number(generator.normal())] * 9 + ["NA", '""']),
            format_number(n / 7),
        ]
        for n in range(200)
    ]
    rows[generator.integers(20, 200)][2:] = [format_number(1.5)]
    delimiter = separator + " " * (seed % 3)
    lines = [delimiter.join(row) + " " * (seed % 4) for row in [["event", "seconds", "x", "y"], *rows]]
    (path := tmp_path / "a.csv").write_text("\n".join([*lines, ""]), newline=["\n", "\r\n", "\r"][seed // 3])
    assert_kernels_change_nothing(path, monkeypatch)


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S.%f999+05:30",
        "0001-01-%d %H:%M:%S,%fZ",
        "%d/%m/%Y %I:%M:%S.%f %p",
        "%y:%m:%d %H:%M:%S.%f -0100",
        "%H:%M:%S,%f",
        "%H:%M:%S.%f12345",
        "%M:%S.%f",
    ],
)
def test_dates_give_the_same_result_without_the_kernel(tmp_path, monkeypatch, time_format):
    start, step = datetime(2024, 1, 13, 23, 58, 30), timedelta(microseconds=700_001)
    cells = [(start + n * step).strftime(time_format) for n in range(300)]
    cells[100] = ""
    (path := tmp_path / "a.csv").write_text("time;x\n" + "".join(f"{cell};1\n" for cell in cells))
    assert_kernels_change_nothing(path, monkeypatch)
    assert csv.read_csv(path).tracks[0].stream.rate == pytest.approx(1 / 0.7, rel=0.02)


def assert_kernels_change_nothing(path, monkeypatch):
    results, sizes = [], []
    monkeypatch.setattr(columns, "parse_rows", lambda *args: sizes.append(parse_rows(*args)) or sizes[-1])
    for min_bytes, block_bytes in [(1 << 30, 1 << 20), (0, 200)]:
        monkeypatch.setattr(columns, "MIN_KERNEL_BYTES", min_bytes)
        monkeypatch.setattr(time_column, "MIN_KERNEL_LINE", min_bytes)
        monkeypatch.setattr(csv, "BLOCK_BYTES", block_bytes)
        recording = csv.read_csv(path)
        results.append([sorted(recording.warnings), *(read_track(track) for track in recording.tracks)])
    np.testing.assert_equal(*results)
    assert max(sizes) != DECLINED


def test_an_error_after_compiled_blocks_names_its_line(tmp_path):
    (path := tmp_path / "a.csv").write_text("time (s),x\n" + "".join(f"{n},1.5\n" for n in range(60_000)))
    with path.open("a") as file:
        file.write("1" * (1 << 21))
    with pytest.raises(InputError, match="line 60002: longer than"):
        csv.read_csv(path)

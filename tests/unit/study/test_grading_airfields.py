"""The same synthetic flying gets the same grade at any airfield."""

import numpy as np
import pytest

from pilotd.study.grading import Library
from pilotd.study.parameter_names import is_coordinate

HEADER = "time,airspeed (kt),height (ft),altitude (ft),heading (deg),latitude,longitude"
HOME = {"heading": 358, "elevation": 400, "latitude": 48, "longitude": 9}
AWAY = {"heading": 175, "elevation": 5400, "latitude": -33, "longitude": -70}


def write_departure(path, seed, airfield, turn=90, climb=900, start_height=4):
    """Write a take-off and a climb by `climb` feet with a turn by `turn` degrees, and return `path`."""
    t = np.arange(0, 120, 0.5)
    noise = np.random.default_rng(seed).normal(size=(3, len(t)))
    height = start_height + np.interp(t, [25, 100], [0, climb]) + noise[0]
    columns = [
        t,
        np.interp(t, [0, 25], [0, 75]) + noise[1],
        height,
        airfield["elevation"] + height,
        (airfield["heading"] + np.interp(t, [60, 90], [0, turn]) + noise[2]) % 360,
        airfield["latitude"] + t * 1e-4,
        airfield["longitude"] + np.maximum(t - 75, 0) * 1e-4,
    ]
    np.savetxt(path, np.column_stack(columns), "%.6f", ",", header=HEADER, comments="")
    return path


def create_library(directory, airfields, **departure):
    paths = [
        write_departure(directory / f"{i}.csv", i, item, **departure) for i, item in enumerate(airfields)
    ]
    (directory / "labels.csv").write_text("file,label\n" + "".join(f"{path.name},normal\n" for path in paths))
    return Library.load(directory)


@pytest.fixture(scope="module", params=[[HOME] * 10, [AWAY, HOME, HOME] * 4], ids=["one airfield", "mixed"])
def library(request, tmp_path_factory):
    return create_library(tmp_path_factory.mktemp("library"), request.param)


@pytest.mark.parametrize(
    ("mistake", "causes"), [({}, ()), ({"turn": 130}, ("heading",)), ({"climb": 600}, ("height", "altitude"))]
)
def test_grade_does_not_depend_on_the_airfield(library, tmp_path, mistake, causes):
    home, away = (
        library.grade(*library.read(write_departure(tmp_path / "new.csv", 50, airfield, **mistake)))
        for airfield in (HOME, AWAY)
    )
    assert home.abnormal == away.abnormal == bool(causes)
    assert away.score == pytest.approx(home.score, rel=0.1)
    assert not causes or away.parameters[0].name in causes
    assert not home.warnings
    assert ["another runway" in warning for warning in away.warnings] == [True]


def test_envelope_is_at_the_airfield_of_the_flight(library, tmp_path):
    envelopes = library.envelope(*library.read(write_departure(tmp_path / "new.csv", 50, AWAY)))
    for name, expected in ("altitude", 5404), ("heading", 175):
        assert envelopes[name].values[0] == pytest.approx(expected, abs=4)
        assert envelopes[name].median[0] == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(
    ("change", "cause"), [({"heading": 30}, "heading"), ({"elevation": 900}, "altitude")]
)
def test_airborne_exercise_is_not_shifted(tmp_path, change, cause):
    library = create_library(tmp_path, [HOME] * 10, start_height=2000)
    path = write_departure(tmp_path / "new.csv", 50, HOME | change, start_height=2000)
    grade = library.grade(*library.read(path))
    assert (grade.abnormal, grade.parameters[0].name, grade.warnings) == (True, cause, [])


def test_coordinates_are_graded_only_if_named(tmp_path):
    path = write_departure(tmp_path / "new.csv", 50, AWAY)
    (exercise,) = create_library(tmp_path, [HOME] * 5).read(path)
    assert exercise.parameters == ("airspeed", "height", "altitude", "heading")
    library = Library.load(tmp_path, parameters=["airspeed", "latitude"])
    assert library.grade(*library.read(path)).parameters[0].name == "latitude"


def test_coordinate_names():
    coordinates = ["Latitude", "GPSLongitude", "sim.lon", "gps_lat", "lng", "position/long-gc-deg"]
    others = ["LatAc", "stick_lat", "cyclic_lon", "longitudinal_accel", "altitude", "gps", "deg"]
    assert list(filter(is_coordinate, coordinates + others)) == coordinates

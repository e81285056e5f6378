import gc
import os
import tempfile
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies
from ports import get_lsl_ports

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Confine LSL to this machine, and to this test process and its children."""
    directory = tempfile.TemporaryDirectory()
    config.add_cleanup(directory.cleanup)
    loopback = (ROOT / "drivers" / "loopback.cfg").read_text()
    private = Path(directory.name, "lsl.cfg")
    ports = get_lsl_ports()
    loopback = loopback.replace("[ports]", f"[ports]\nBasePort = {ports.start}\nPortRange = {len(ports)}")
    private.write_text(loopback.replace("[lab]", f"[lab]\nSessionID = {uuid.uuid4().hex}"))
    os.environ["LSLAPICFG"] = str(private)
    # For fixtures that outlive a test. Each test has a feature cache of its own.
    os.environ["PILOTD_CACHE_DIR"] = directory.name
    os.environ.pop("PILOTD_CACHE_MB", None)
    os.environ["PILOTD_PROFILES"] = ""
    # The workers inherit it. Idle BLAS threads would otherwise busy-wait after each call.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")


def pytest_sessionstart(session):
    """Before a parallel run, compile the sources' kernels once, so that not every worker and daemon does."""
    if getattr(session.config.option, "numprocesses", None) and not hasattr(session.config, "workerinput"):
        from pilotd.daemon.runtime.compiler import compile_kernels

        compile_kernels()


def pytest_collection_modifyitems(items):
    """Start the tutorial first. It waits in real time for two minutes, which the other workers can use."""
    items.sort(key=lambda item: item.path.name != "test_tutorial.py")


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection, which holds the GIL and so stalls sender threads."""
    # Hypothesis looks for the referrers of its random generator at the first run, and would miss frozen ones.
    given(strategies.none())(lambda _: None)()
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    """Close the LSL outlets that earlier tests left in reference cycles, since discovery would find them."""
    if not item.path.is_relative_to(ROOT / "tests" / "unit"):
        gc.collect()


@pytest.fixture(scope="session")
def data():
    """The directory of real public recordings, which is not part of the repository."""
    directory = Path(os.environ.get("PILOTD_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the public recordings; set PILOTD_DATA to their directory")
    return directory


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """Default sockets go to a directory of the test's own, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("PILOTD_RUNTIME_DIR", directory)
        yield Path(directory)


@pytest.fixture(autouse=True)
def feature_cache(monkeypatch):
    """The directory of cached features, which is never the user's own."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("PILOTD_CACHE_DIR", directory)
        yield Path(directory, "features")


@pytest.fixture
def close_on_teardown(runtime):
    """A function that returns its argument, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture(scope="session")
def model():
    """An intention model of the synthetic pilot, with windows of 8 s every 0.5 s."""
    from pilotd.demo.intent import train_intent_model

    return train_intent_model()


@pytest.fixture
def model_file(model, tmp_path):
    from pilotd.models.file import save_model

    save_model(model, tmp_path / "intent.npz")
    return tmp_path / "intent.npz"

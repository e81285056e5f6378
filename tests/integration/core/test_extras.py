"""The message and exit status of a command whose extra is not installed."""

import os
import shlex
import subprocess
import sys

import pytest
from harness import run_cli_process


@pytest.mark.parametrize(
    ("package", "arguments", "extra"),
    [
        ("edfio", ["info", "a.edf"], "study"),
        ("wfdb", ["info", "a.hea"], "study"),
        ("edfio", ["export", "a.csv", "--out", "b.edf"], "study"),
        ("starlette", ["monitor"], "monitor"),
        ("jax", ["demo", "--full"], "demo"),
    ],
)
def test_missing_package_names_its_extra(tmp_path, package, arguments, extra):
    for name in ("a.edf", "a.hea", "a.csv"):
        (tmp_path / name).write_text("time (s),x\n0,1\n1,2\n2,3\n")
    code = f"import sys; sys.modules[{package!r}] = None; from pilotd.cli.main import main; main()"
    command = [sys.executable, "-c", code, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert result.returncode == 2, result.stderr
    assert f"needs {package}" in result.stderr
    assert f'{shlex.quote(sys.executable)} -m pip install "pilotd[{extra}]"' in result.stderr


@pytest.mark.parametrize(
    "arguments", [["emulate", "pilot"], ["replay", "a.csv", "--lsl"], ["run", "a.toml"], ["demo"]]
)
def test_missing_liblsl_gives_one_message_with_the_remedy(tmp_path, arguments):
    (tmp_path / "a.csv").write_text("time (s),x\n0,1\n1,2\n2,3\n")
    (tmp_path / "a.toml").write_text('[bus]\nlsl_outlet = "results"\n[sources.a]\ndriver = "lsl"\nname = "a"')
    (tmp_path / "liblsl.so").touch()
    environment = os.environ | {"PYLSL_LIB": str(tmp_path / "liblsl.so")}
    (line,) = run_cli_process(*arguments, status=2, cwd=tmp_path, env=environment).stderr.splitlines()
    assert "set PYLSL_LIB" in line

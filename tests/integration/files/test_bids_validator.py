"""The BIDS export, checked by the standard's own validator."""

import json
import os
import subprocess
from importlib.resources import files

from bids_cases import export_rig
from deno import find_deno_bin
from harness import ROOT, run_cli


def test_validator_finds_no_error(tmp_path):
    export_rig(root := tmp_path / "dataset")
    run_cli(
        "export",
        ROOT / "tests/stored/v2/flight.xdf.gz",
        "--format",
        "bids",
        "--out",
        root,
        "--participant",
        "P2",
    )
    # The package's own launcher grants network access, which validation does not need.
    command = [find_deno_bin(), "run", "--allow-read", "--allow-env", "--deny-net"]
    command += [str(files("bids_validator_deno") / "bids-validator.js"), root, "--format", "json"]
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path / "deno")}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60, check=False)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert sorted(report["summary"]["subjects"]) == ["P1", "P2"]

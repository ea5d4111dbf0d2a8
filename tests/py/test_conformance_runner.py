"""The runner of the conformance suites, on a suite that ends in every way."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import conformance
import pytest

SUITE = """
import os, signal, time
import tensorc as tc
from conformance.outcomes import comparing

GOAL = 2

def refused():
    raise tc.CompileError("no such op")

def wrong():
    with comparing():
        assert 1 == 2

def asserts():
    assert 1 == 2

def killed():
    os.kill(os.getpid(), signal.SIGKILL)

def hangs():
    time.sleep(1000)

def passes():
    pass

def cases():
    return {case.__name__: case for case in (refused, wrong, asserts, killed, hangs, passes)}
"""


@pytest.mark.slow
def test_every_ending_is_told_apart(tmp_path):
    shutil.copytree(Path(conformance.__file__).parent, tmp_path / "conformance")
    (tmp_path / "conformance/suites/mock.py").write_text(SUITE)

    def run(*flags):
        command = [sys.executable, "-m", "conformance", "mock", "--results", ".", *flags]
        environment = os.environ | {"TENSORC_CACHE": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        records = map(json.loads, (tmp_path / "mock.jsonl").read_text().splitlines())
        return done.returncode, [(record["name"], record["status"]) for record in records]

    status, records = run("-j1", "--timeout=10")
    crashes = [(name, "crashed") for name in ("asserts", "killed", "hangs")]
    assert status == 1
    assert records == [("refused", "refused"), ("wrong", "wrong"), *crashes, ("passes", "passed")]
    assert run("--again", "-k", "passes|refused") == (0, [*records, ("refused", "refused")])
    assert run("-k", "nothing")[0] == 1

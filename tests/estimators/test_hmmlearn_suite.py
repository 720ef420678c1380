"""The tests in hmmlearn's own wheel, run on emlab's estimators."""

import os
import re
import subprocess
import sys
from pathlib import Path

import hmmlearn


def test_hmmlearns_public_tests_pass(tmp_path):
    folder = Path(hmmlearn.__file__).parent / "tests"
    patterns = ("*_hmm*", "variational_*")
    files = [
        str(file) for pattern in patterns for file in sorted(folder.glob(f"test_{pattern}.py"))
    ]
    (tmp_path / "pytest.ini").touch()
    options = ["-p", "swap", "--quick", "-c", "pytest.ini", "-q", "-rfEpX", "--tb=no", "--color=no"]
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(__file__).parents[2])])
    output = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths, "PYTEST_ADDOPTS": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    ).stdout
    # XPASS is a pass that hmmlearn marks as an expected failure.
    assert len(re.findall(r"^(PASSED|XPASS) ", output, re.MULTILINE)) >= 118, output
    assert not re.findall(r"^(?:FAILED|ERROR) (.*)", output, re.MULTILINE)

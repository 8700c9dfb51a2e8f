"""A seeded sample of the fault campaign. `python3 run.py campaign` runs all of it."""

import re
import subprocess
import sys


def test_a_sample_of_the_fault_campaign():
    command = [sys.executable, "-m", "tests.campaign", "--sample=2", "--runs=2", "--seed=101"]
    done = subprocess.run([*command, "--jobs=2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\d+) of \d+ cases, 0 failed", done.stdout) == ["2"] * 8 + ["16"]

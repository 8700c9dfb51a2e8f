import subprocess
import sys


def test_a_quick_fault_campaign():
    command = [sys.executable, "-m", "tests.campaign", "--runs=4", "--first-seed=101"]
    done = subprocess.run(command, capture_output=True, text=True)
    counts = dict(line.rsplit(": ", 1) for line in done.stdout.splitlines())
    assert (done.returncode, counts["failed"]) == (0, "0"), done.stdout + done.stderr
    assert int(counts["resumes"]) >= 4

"""The race of tests/cuda/kit, on the CPU and on small variants of its models."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RACE = Path(__file__).parents[3] / "tests/cuda/kit/race.py"
pytest.importorskip("torchvision")


def race(folder, *more):
    fixed = "--device cpu --tiny --models resnet34 --batches 1 --precisions float16 --rounds 2"
    command = [sys.executable, RACE, *fixed.split(), "--folder", folder, *more]
    status = subprocess.run(command, timeout=300).returncode
    (case,) = json.loads((folder / "race.json").read_text())["cases"]
    return status, case


def test_contestants_are_timed_and_checked(tmp_path):
    status, case = race(tmp_path, "--contestants", "graphopt", "eager")
    ours, eager = case["contestants"]["graphopt"], case["contestants"]["eager"]
    assert status == 0 and case["gain"] == eager["ms"] / ours["ms"]
    assert 1e-5 < ours["error"] < 1e-2 and len(ours["rounds_ms"]) == 2


def test_a_failure_of_graphopt_fails_the_race_but_not_its_peers(tmp_path):
    status, case = race(tmp_path, "--contestants", "graphopt", "eager", "--option", "thread=1")
    assert status == 1 and "no option 'thread'" in case["contestants"]["graphopt"]["failed"]
    assert case["contestants"]["eager"]["right"]


def test_one_that_misses_the_deadline_is_not_run(tmp_path):
    status, case = race(tmp_path, "--contestants", "graphopt", "--deadline", "0")
    assert status == 1 and case["contestants"]["graphopt"].keys() == {"not_run"}

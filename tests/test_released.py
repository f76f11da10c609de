"""A program written against release 0.1.0 keeps working, and gets the same runs."""

import json
from importlib.metadata import version

import pytest

import fedopt
from fedopt.flags.config import Config
from tests.support import FIXTURES

RUNS = json.loads((FIXTURES / "released" / "runs.json").read_text())


@pytest.mark.parametrize("case", RUNS)
def test_the_same_flags_name_the_same_run(case):
    assert Config.from_flags(RUNS[case]["flags"]).name == RUNS[case]["name"]


@pytest.mark.parametrize("case", [case for case in RUNS if "last_row" in RUNS[case]])
def test_the_same_flags_give_the_same_numbers(case):
    expected = RUNS[case]["last_row"]
    if case == "private" and version("dp-accounting") == "0.4.3":
        # The release's own figure with the older accountant that TFF brings.
        expected = expected | {"privacy/epsilon": 5.81982892020337}
    row = fedopt.run(**RUNS[case]["flags"]).metrics.iloc[-1]
    # Another CPU or TensorFlow may round otherwise.
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)

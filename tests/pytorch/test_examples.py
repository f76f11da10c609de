import runpy
import sys

import pytest

from tests.support import ROOT, needs


@needs("torch")
@pytest.mark.parametrize(
    ("name", "rounds", "least"),
    [("augmented_images", 15, 0.6), ("segmentation", 10, 0.8), ("survival", 50, 0.75)],
)
def test_an_example_learns(name, rounds, least, monkeypatch, capsys):
    path = ROOT / "examples" / f"{name}.py"
    monkeypatch.setattr(sys, "argv", [str(path), str(rounds)])
    runpy.run_path(str(path), run_name="__main__")
    assert least < float(capsys.readouterr().out.split()[-1]) < 1

"""A short form of each published table: the commands at the top of its grid, on small data."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from tests.support import ROOT

pytest.importorskip("torch")

from experiments.papers import models

# The further flags of the sweep, the table's rows, and an accuracy that the best must beat.
SHORT_FORMS = {
    "mcmahan": (
        ["--total_rounds=12", "--clients_per_round=2", "--num_clients=20", "--partition=iid"],
        ["FedSGD", "FedAvg, E=1, B=10", "FedAvg, E=10, B=10"],
        0.6,
    ),
    "niid_bench": (
        ["--total_rounds=2", "--num_clients=2", "--clients_per_round=2"],
        ["FedAvg", "SCAFFOLD"],
        0.5,
    ),
    "heterofl": (
        ["--total_rounds=2", "--num_clients=10", "--clients_per_round=2"],
        ["e", "d-e"],
        0.5,
    ),
    "opacus": (["--total_rounds=6", "--seed=1"], ["DP-SGD"], 0.4),
}


@pytest.mark.parametrize("name", sorted(p.stem for p in ROOT.glob("experiments/papers/*.toml")))
def test_a_grids_own_commands_make_its_table(cli, name):
    Path("experiments").symlink_to(ROOT / "experiments")
    digits = load_digits()
    x = np.kron(digits.images * 15, np.ones((3, 3)))
    x, y = np.pad(x, [(0, 0), (2, 2), (2, 2)]).astype(np.uint8), digits.target
    np.savez("small.npz", x_train=x[:1500], y_train=y[:1500], x_test=x[1500:], y_test=y[1500:])
    header = Path(f"experiments/papers/{name}.toml").read_text().replace("97%", "20%")
    sweep, report = map(shlex.split, re.findall(r"^#   fedopt (.*)", header, re.MULTILINE))
    shorter, methods, least = SHORT_FORMS[name]

    for command in (
        [*sweep, *shorter, "--data_path=small.npz", "--workers=1"],
        [*report, "--noplots"],
    ):
        status, _, err = cli(*command)
        assert status == 0, err

    table = pd.read_csv("report/summary.csv")
    assert sorted(name.partition(" (")[0] for name in table["method"]) == sorted(methods)
    assert table["mean"].max() > least and table["mean"].notna().all()
    if name == "mcmahan":
        assert table.set_index("method")["speedup"]["FedAvg, E=10, B=10"] > 1


@pytest.mark.parametrize(
    ("build", "published"),
    [
        (models.mcmahan, 199_210),
        (models.niid_bench, 44_426),
        (lambda: models.heterofl(1 / 16), 6_594),
        (lambda: models.heterofl(1 / 8), 25_274),
    ],
)
def test_a_model_has_the_published_number_of_parameters(build, published):
    assert sum(weights.numel() for weights in build().parameters()) == published

"""A flag's role in reports, and which way a metric is better."""

import json

import pytest

import fedopt
from fedopt import metrics
from fedopt.algorithms.fedavg import FedAvg
from fedopt.flags.table import flag_table
from tests.analysis.made_up import make_run, report


@pytest.mark.parametrize(
    "name, direction, is_share",
    [
        ("test/accuracy", 1, True),
        ("eval/macro_f1", 1, True),
        ("recall_at_5", 1, True),
        ("r2", 1, False),
        ("train/loss", -1, False),
        ("Mean-Absolute-Error", -1, False),
        ("accuracy_loss", -1, False),
        ("test/backdoor_accuracy", -1, True),
        ("test/accuracy_client_std", -1, True),
        ("glossiness", None, False),
    ],
)
def test_what_a_metrics_name_says(name, direction, is_share):
    assert (metrics.direction(name), metrics.is_share(name)) == (direction, is_share)


@pytest.mark.parametrize(
    "role, flags",
    [
        ("seed", "seed client_datasets_random_seed"),
        ("scenario", "task num_clients partition_dirichlet_alpha corruption max_eval_clients"),
        ("method", "dp_target_epsilon compression_bits dropout_probability"),
        ("tuning", "client_learning_rate fedprox_mu total_rounds clip_norm"),
        ("ignored", "data_path threads experiment_name rounds_per_eval"),
    ],
)
def test_the_roles_of_our_flags(role, flags):
    table = flag_table()
    assert {table[name].role for name in flags.split()} == {role}


@pytest.mark.parametrize("flag", ["model", "client_speeds", "pretrained"])
def test_a_file_is_known_by_its_contents(flag):
    for seed, (path, digest) in enumerate([("a", "1"), ("./a", "1"), ("/x/a", "1"), ("a", "2")]):
        known = {flag: digest}
        make_run(f"r{seed}", seed=seed, recorded={flag: path}, data=known, fields={"model": known})
    assert sorted(report().summary["seeds"]) == [1, 3]


def test_the_default_backend_is_the_one_that_ran():
    for seed, backend in enumerate([None, "tensorflow", "torch"]):
        make_run(f"r{seed}", seed=seed, recorded={"backend": backend})
    assert dict(report().summary[["method", "seeds"]].to_numpy()) == {
        "FedAvg (backend=tensorflow)": 2,
        "FedAvg (backend=torch)": 1,
    }


def test_a_run_records_its_plugins_roles():
    @fedopt.algorithms.register("noisy")
    class Noisy(FedAvg):
        level: float = fedopt.setting(0.0, "How bad the channel is.", role="scenario")
        gain: float = fedopt.setting(1.0, "What makes up for it.")

    folder = fedopt.run(algorithm="noisy", total_rounds=0).folder
    roles = json.loads((folder / "run.json").read_text())["roles"]
    assert roles == {"noisy_level": "scenario", "noisy_gain": "tuning"}
    with pytest.raises(fedopt.InputError, match="role must be one of seed, scenario"):
        fedopt.setting(0, "", role="senario")

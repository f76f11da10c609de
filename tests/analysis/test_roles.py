"""A flag's role in reports, and which way a metric is better."""

import json

import pytest

import fedopt
from fedopt import metrics
from fedopt.algorithms.fedavg import FedAvg
from fedopt.flags.table import flag_table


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

import math
import re

import pandas as pd
import pytest

from fedopt import presets
from fedopt.flags.config import Config
from tests.analysis.made_up import make_run, summary
from tests.support import ROOT

TASKS = {
    "cifar100_image": (10, 20, 4000),
    "emnist_autoencoder": (10, 20, 3000),
    "emnist_character": (10, 20, 1500),
    "shakespeare_character": (10, 4, 1200),
    "stackoverflow_word": (50, 16, 1500),
    "stackoverflow_tag": (10, 100, 1500),
}
# log10 of the client's rate, the server's rate and ε, for each task above.
TABLE = {
    "fedadagrad": "-1 -1 -2 | 1.5 -1.5 -3 | -1.5 -1 -2 | 0 -0.5 -1 | -0.5 -1.5 -4 | 2 1 -2",
    "fedadam": "-1.5 0 -1 | 1 -1.5 -3 | -1.5 -2.5 -4 | 0 -2 -3 | -0.5 -2 -5 | 2 -0.5 -5",
    "fedyogi": "-1.5 0 -1 | 1 -1.5 -3 | -1.5 -2.5 -4 | 0 -2 -3 | -0.5 -2 -5 | 2 -0.5 -5",
    "fedavgm": "-1.5 0 | 0.5 0 | -1.5 -0.5 | 0 -0.5 | -0.5 0 | 2 0",
    "fedavg": "-1 0.5 | 1 0 | -1 0 | 0 0 | -0.5 0 | 2 0",
}
SERVERS = {
    "fedadagrad": ("adagrad", {"initial_accumulator_value": 0}),
    "fedadam": ("adam", {"beta_1": 0.9, "beta_2": 0.999, "bias_correction": True}),
    "fedyogi": ("yogi", {"initial_accumulator_value": 0, "bias_correction": True}),
    "fedavgm": ("sgd", {"momentum": 0.9}),
    "fedavg": ("sgd", {"momentum": 0}),
}


@pytest.mark.parametrize("method", TABLE)
def test_presets_hold_the_published_settings(method):
    optimizer, arguments = SERVERS[method]
    for task, cell in zip(TASKS, TABLE[method].split("|"), strict=True):
        name = f"{task}/{method}"
        flags = Config.from_flags({"preset": name}).flatten()
        assert presets.available()[name].flags.items() <= flags.items()
        assert (flags["task"], flags["server_optimizer"]) == (task, optimizer)
        sizes = ("clients_per_round", "client_batch_size", "total_rounds")
        assert tuple(flags[size] for size in sizes) == TASKS[task]
        tuned = ("client_learning_rate", "server_learning_rate", f"server_{optimizer}_epsilon")
        exponents = [math.log10(flags[flag]) for flag in tuned if flag in flags]
        assert exponents == pytest.approx([float(text) for text in cell.split()], abs=1e-8)
        assert {key: flags[f"server_{optimizer}_{key}"] for key in arguments} == arguments
        caps = flags["max_elements_per_client"], flags["num_validation_examples"]
        assert caps == ((1000, 10_000) if "stackoverflow" in task else (None, -1))
        assert (flags["client_epochs_per_round"], flags["client_datasets_random_seed"]) == (1, 1)


def test_another_seed_draws_other_cohorts():
    config = Config.from_flags({"preset": "emnist_character/fedyogi", "seed": 7})
    assert config.training.client_datasets_random_seed == 7


@pytest.mark.parametrize(
    ("method", "flag"), [("fedadam", "server_adam_beta_2"), ("fedyogi", "server_yogi_beta2")]
)
def test_the_other_beta_2_has_presets_of_its_own(method, flag):
    for task in TASKS:
        documented = Config.from_flags({"preset": f"{task}/{method}"}).flatten()
        other = Config.from_flags({"preset": f"{task}/{method}_beta2_0.99"}).flatten()
        changed = {name for name in documented if other[name] != documented[name]}
        assert changed - {"preset", "experiment_name"} == {flag}
        assert (documented[flag], other[flag]) == (0.999, 0.99)


def test_the_word_grids_report_counts_only_known_words(cli):
    known = "accuracy_without_out_of_vocab_or_end_of_sentence"
    # Guessing "unknown word" everywhere does well on `accuracy`.
    for rate, on_all, on_known in [(0.1, 0.3, 0.1), (0.2, 0.25, 0.2)]:
        flags = {"task": "stackoverflow_word", "client_learning_rate": rate}
        folder = make_run(str(rate), [on_known] * 4, test=on_known, metric=known, **flags)
        rows = pd.read_csv(path := folder / "experiment.metrics.csv")
        rows.assign(**{"train/accuracy": on_all, "test/accuracy": on_all}).to_csv(path, index=False)
    header = (ROOT / "experiments" / "stackoverflow_word.toml").read_text().replace("\\\n#", "")
    (command,) = re.findall(r"#   fedopt (report .*)", header)
    assert cli(*command.split(), "--noplots").status == 0
    (winner,) = summary()
    assert (winner["client_learning_rate"], winner["mean"]) == ("0.2", "0.2")

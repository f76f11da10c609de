import random
import runpy
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import backend, protocols
from fedopt.flags.config import Config
from fedopt.models.mlp import MLP
from fedopt.population import corruption, selection
from tests.support import ROOT, assert_same_run, task_of

_DRAWS = np.random.default_rng(0)
CLIENTS = {
    f"{i}": {"x": _DRAWS.random((2, 3, 3), np.float32), "y": np.array([i % 2, 2], np.int32)}
    for i in range(12)
}
TASK = task_of(CLIENTS, {"0": CLIENTS["0"]}, MLP((9, 2, 3)))
PRIVATE = {"clip_norm": 1, "dp_noise_multiplier": 0.5}
NEEDS = {
    "fltrust": {"server_examples": 4},
    "feddf": {"server_examples": 4, "feddf_steps": 2},
    "heterofl": {"heterofl_widths": "1,0.5"},
    "gossip": {"topology": "exponential"},
}
CHOICES = [
    [{"protocol": name} | NEEDS.get(name, {}) for name in protocols.names()],
    [{"selection": name} for name in selection.names()],
    [{"algorithm": name} | NEEDS.get(name, {}) for name in fedopt.algorithms.names()],
    [{"aggregator": name} | NEEDS.get(name, {}) for name in fedopt.aggregators.names()],
    [{"corruption": name, "corrupted_fraction": 0.3} for name in corruption.names()],
    [{"dp_mechanism": name, **PRIVATE} for name in fedopt.privacy.names()]
    + [{"dp_mechanism": "gaussian", "dp_unit": "example", **PRIVATE}],
    [
        {},
        {},
        {
            "client_optimizer": "muon",
            "client_learning_rate": 0.02,
            "keep_client_optimizer_state": True,
        },
    ],
    [{"compression": "top_k"}, {"dropout_probability": 0.2}, {"straggler_probability": 0.5}],
]


def is_accepted(flags):
    try:
        Config.from_flags(flags)
    except fedopt.InputError as refusal:
        message = str(refusal)
        assert message.startswith(tuple(f"--{flag} is" for flag in flags))
        assert message.endswith(".") and "\n" not in message
        return False
    return True


def drawn(seed):
    """Adds choices in a random order, each unless the flags refuse it in one message."""
    draws, flags = random.Random(seed), {}
    for options in draws.sample(CHOICES, len(CHOICES)):
        if is_accepted(more := flags | draws.choice(options)):
            flags = more
    # TensorFlow traces each anew, which takes about a second.
    return flags | {"backend": "tensorflow" if draws.random() < 0.2 else "torch"}


@pytest.mark.parametrize("seed", range(100))
def test_a_drawn_combination_trains_and_resumes_exactly(seed):
    flags = drawn(seed) | {"task": TASK, "threads": 1}
    if not backend.is_installed(flags["backend"]):
        pytest.skip("needs PyTorch")
    if flags.get("algorithm", "fedavg") not in ("fedavg", "fedprox", "local"):
        flags.pop("keep_client_optimizer_state", None)
    if flags.get("corruption") == "alie":
        flags["alie_z"] = 1
    if "dp_mechanism" in flags:
        flags["dp_seed"] = 1
        try:  # What a client keeps is known only once the model is built.
            fedopt.run(total_rounds=0, root_output_dir="tried", **flags)
        except fedopt.InputError as refusal:
            assert "which ε would not cover" in str(refusal) and not Path("tried").exists()
            del flags["dp_mechanism"], flags["dp_seed"]
            flags = {name: v for name, v in flags.items() if name not in (*PRIVATE, "dp_unit")}
    result = fedopt.run(total_rounds=2, **flags)
    assert result.status == "done" and result.metrics["train/num_clients"].sum() > 0
    assert np.isfinite(result.metrics["test/loss"].iloc[-1])
    fedopt.run(total_rounds=1, root_output_dir="resumed", **flags)
    assert_same_run(fedopt.run(total_rounds=2, root_output_dir="resumed", **flags), result)


@pytest.mark.parametrize(
    "flags", [{"protocol": "fedbuff"}, {"corruption": "backdoor", "corrupted_fraction": 0.2}]
)
def test_a_format_that_would_lose_the_result_is_refused(flags):
    with pytest.raises(fedopt.InputError, match="has no column for"):
        fedopt.run(metrics_format="reference", **flags)


def test_the_manuals_table_is_the_codes():
    table = runpy.run_path(str(ROOT / "docs" / "combinations.py"))["table"]()
    assert f"\n\n{table}\n" in (ROOT / "docs" / "population.md").read_text()

import random
import runpy

import numpy as np
import pytest

import fedopt
from fedopt import backend, protocols
from fedopt.models.mlp import MLP
from fedopt.population import corruption, selection
from tests.support import ROOT, task_of

_DRAWS = np.random.default_rng(0)
CLIENTS = {
    f"{i}": {"x": _DRAWS.random((2, 3, 3), np.float32), "y": np.array([i % 2, 2], np.int32)}
    for i in range(8)
}
TASK = task_of(CLIENTS, {"0": CLIENTS["0"]}, MLP((9, 2, 3)))
PRIVATE = {"clip_norm": 1, "dp_noise_multiplier": 0.5}


def drawn(seed):
    """Half of the choices stay plain, or nearly all combinations would be refused."""
    draws = random.Random(seed)
    choices = [
        [{"protocol": name} for name in protocols.names()],
        [{"selection": name} for name in selection.names()],
        [{"algorithm": name} for name in fedopt.algorithms.names()],
        [{"aggregator": name} for name in fedopt.aggregators.names()],
        [{"corruption": name, "corrupted_fraction": 0.3} for name in corruption.names()],
        [{"dp_mechanism": name, **PRIVATE} for name in fedopt.privacy.names()],
    ]
    # TensorFlow traces each anew, which takes about a second.
    flags = {"backend": "tensorflow" if draws.random() < 0.2 else "torch"}
    for options in choices:
        flags |= draws.choice(options) if draws.random() < 0.6 else {}
    return flags


COMBINATIONS = [drawn(seed) for seed in range(100)]


@pytest.mark.parametrize("flags", COMBINATIONS, ids=map(str, range(100)))
def test_each_runs_or_is_refused_in_one_message(flags, tmp_path):
    if not backend.is_installed(flags["backend"]):
        pytest.skip("needs PyTorch")
    try:
        result = fedopt.run(task=TASK, total_rounds=2, threads=1, **flags)
    except fedopt.InputError as refusal:
        message = str(refusal)
        assert message.startswith(tuple(f"--{flag} is" for flag in flags))
        assert message.endswith(".") and "\n" not in message
        assert not (tmp_path / "runs").exists()
    else:
        assert result.status == "done" and result.metrics["train/num_clients"].sum() > 0
        assert np.isfinite(result.metrics["test/loss"].iloc[-1])


@pytest.mark.parametrize(
    "flags", [{"protocol": "fedbuff"}, {"corruption": "backdoor", "corrupted_fraction": 0.2}]
)
def test_a_format_that_would_lose_the_result_is_refused(flags):
    with pytest.raises(fedopt.InputError, match="has no column for"):
        fedopt.run(metrics_format="reference", **flags)


def test_the_manuals_table_is_the_codes():
    table = runpy.run_path(str(ROOT / "docs" / "combinations.py"))["table"]()
    assert f"\n\n{table}\n" in (ROOT / "docs" / "population.md").read_text()

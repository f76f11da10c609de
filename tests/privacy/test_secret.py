"""A private run's noise is known to nobody who has only its results."""

from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError
from fedopt.flags.config import Config
from tests.support import FIXTURES, assert_same_run

PLAIN = {"task": "synthetic", "num_clients": 8, "clients_per_round": 4, "clip_norm": 1}
PRIVATE = PLAIN | {"dp_noise_multiplier": 1}


@pytest.fixture
def repeatable_secrets():
    """In place of the usual fixture, so that these tests meet real secrets."""


def secret_of(result):
    return Path("runs/checkpoints", result.name, "privacy.secret")


def test_the_same_flags_give_other_noise_and_cohorts_unless_seeded(backend):
    def two(**flags):
        flags |= PRIVATE | {"total_rounds": 12, "backend": backend}
        return [fedopt.run(**flags, experiment_name=name, restart=True) for name in "ab"]

    first, second = two()
    assert list(first.metrics["train/num_examples"][1:]) != list(
        second.metrics["train/num_examples"][1:]
    )
    assert not np.allclose(first.params["output/bias"], second.params["output/bias"])
    assert_same_run(*two(dp_seed=3))


def test_an_empty_rounds_noise_cannot_be_drawn_again():
    flags = PRIVATE | {"total_rounds": 1, "client_learning_rate": 0}
    noise = [fedopt.run(**flags, experiment_name=name).params["output/kernel"] for name in "ab"]
    assert np.std(noise[0] - noise[1]) == pytest.approx(2**0.5 / 4, rel=0.2)


@pytest.mark.parametrize("mechanism", ["gaussian", "blt"])
def test_it_resumes_exactly_and_only_one_file_has_the_secret(mechanism):
    flags = PRIVATE | {"dp_mechanism": mechanism, "rounds_per_checkpoint": 2}
    straight = fedopt.run(**flags, total_rounds=3)
    assert straight.metrics is not None and straight.params and len(straight.client_metrics)
    straight.export("weights.npz")
    fedopt.analysis.report("runs", out="report")
    path = secret_of(straight)
    digits = path.read_text().strip()
    assert len(digits) * 4 >= 128 and path.stat().st_mode & 0o077 == 0
    forms = [digits.encode(), str(int(digits, 16)).encode(), bytes.fromhex(digits)]
    files = [file for file in Path().rglob("*") if file.is_file()]
    assert [f for f in files if any(form in f.read_bytes() for form in forms)] == [path]

    (path.parent / "round_000003.npz").unlink()
    again = fedopt.run(**flags, total_rounds=3)
    assert again.metrics["time/train_seconds"][3] != straight.metrics["time/train_seconds"][3]
    assert_same_run(again, straight)
    path.unlink()
    with pytest.raises(InputError, match=r"privacy\.secret is missing"):
        fedopt.run(**flags, total_rounds=4)


@pytest.mark.parametrize(("population", "delta"), [(100, 1e-5), (10**6, 1e-7)])
def test_delta_follows_the_population(population, delta):
    config = Config.from_flags(PRIVATE).fitted_to(population)
    assert config.flatten()["dp_delta"] == pytest.approx(delta)


TABLES = {"task": "tabular", "data_path": FIXTURES / "inputs" / "csv-per-client"}
TABLES |= {"tabular_label_column": "outcome", "clip_norm": 1, "dp_noise_multiplier": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (PRIVATE | {"dp_delta": 0.125}, "--dp_delta is 0.125, which would allow"),
        (PRIVATE | {"client_datasets_random_seed": 1}, "cohorts must be secret"),
        (TABLES, "--dp_public_preprocessing"),
    ],
)
def test_what_epsilon_would_not_cover_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**flags)
    assert not Path("runs").exists()


def test_preprocessing_may_be_declared_public():
    assert fedopt.run(**TABLES, dp_public_preprocessing=True, total_rounds=1).status == "done"

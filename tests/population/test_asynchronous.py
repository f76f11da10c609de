import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fedopt
from fedopt import protocols
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.protocols.timeline import Moment, Timeline
from tests.algorithms.papers import gradient, population
from tests.population.test_clock import CLIENTS, run
from tests.support import assert_same_run, toy_task

DATA = [(x.astype(float), y.astype(float)) for x, y in CLIENTS.values()]
# The clients take 5, 17 and 7 seconds, and start again at once.
ARRIVALS = [(5, 0), (7, 2), (10, 0), (14, 2), (15, 0), (17, 1), (20, 0), (21, 2)]


def simulated(buffer, step):
    """The model and each step's mean staleness. `step` gets (start, end, staleness) of each."""
    versions, fetched, waiting, ages = [np.zeros(3)], [0, 0, 0], [], []
    for _, client in ARRIVALS:
        start = versions[fetched[client]]
        end = start - 0.1 * gradient(start, *DATA[client])
        waiting.append((start, end, len(versions) - 1 - fetched[client]))
        if len(waiting) == buffer:
            versions.append(step(versions[-1], waiting))
            ages.append(np.mean([age for *_, age in waiting]))
            waiting = []
        fetched[client] = len(versions) - 1
    return versions[-1], ages


def test_fedbuff_equals_a_hand_calculation(backend):
    def step(w, buffer):
        return w + 0.7 * sum((end - start) / (1 + age) ** 0.5 for start, end, age in buffer) / 2

    flags = {"clients_per_round": 2, "server_learning_rate": 0.7, "backend": backend}
    result, (w, ages) = run(protocol="fedbuff", total_rounds=4, **flags), simulated(2, step)
    assert result.metrics["clock/seconds"].tolist() == [0, 7, 14, 17, 21]
    assert result.metrics["train/staleness"][1:].tolist() == ages == [0, 0.5, 1.5, 1]
    assert result.client_metrics["updates_used"].tolist() == [4, 1, 3]
    assert_allclose(result.params["w"], w, rtol=1e-5)


def test_fedasync_mixes_in_models_and_not_updates(backend):
    def step(w, buffer):
        ((_, end, age),) = buffer
        share = 0.8 / (1 + age) ** 0.5
        return (1 - share) * w + share * end

    result, (w, ages) = (
        run(protocol="fedasync", total_rounds=8, backend=backend),
        simulated(1, step),
    )
    assert result.metrics["clock/seconds"][1:].tolist() == [seconds for seconds, _ in ARRIVALS]
    assert result.metrics["train/staleness"][1:].tolist() == ages
    assert_allclose(result.params["w"], w, rtol=1e-5)


def test_fedasync_with_one_client_and_no_mixing_is_sgd():
    w = np.zeros(3)
    for _ in range(4):
        w -= 0.1 * gradient(w, *DATA[0])
    task = toy_task({"only": CLIENTS["00"]})
    result = fedopt.run(task=task, protocol="fedasync", fedasync_alpha=1, total_rounds=4)
    assert_allclose(result.params["w"], w, rtol=1e-5)


def test_the_hinge_spares_young_updates():
    discount = protocols.get("fedbuff", weight="hinge").discount
    assert [discount(age) for age in (0, 4, 5, 6)] == [1, 1, 1 / 11, 1 / 21]


def test_fedbuff_without_staleness_is_unweighted_fedavg():
    flags = {"speeds": "upload_bytes_per_second\n3\n", "clients_per_round": 2, "total_rounds": 6}
    buffered = run(protocol="fedbuff", concurrency=2, **flags)
    waiting = run(client_weighting="uniform", **flags)
    assert not buffered.metrics["train/staleness"][1:].any()
    assert buffered.metrics["clock/seconds"].equals(waiting.metrics["clock/seconds"])
    assert_allclose(buffered.params["w"], waiting.params["w"], rtol=1e-6)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.integers(1, 6), st.integers(1, 8))
def test_the_timeline_keeps_order_and_loses_nobody(seconds, concurrency, buffer):
    concurrency = min(concurrency, len(seconds))
    timeline = Timeline(
        concurrency,
        buffer,
        lambda round_num, _: np.random.default_rng(round_num).permutation(len(seconds)).tolist(),
        lambda round_num, client, turn: (seconds[client], True),
    )
    moment, arrived = Moment(), []
    for _ in range(6):
        step = timeline.step(moment)
        moment = Moment.restored(
            dict(step.after.arrays()).__getitem__, step.after.round_num, step.after.seconds
        )
        assert moment == step.after and len(step.arrivals) == buffer
        assert (
            len({flight.client for flight in moment.flights}) == len(moment.flights) < concurrency
        )
        arrived += step.arrivals
    assert arrived == sorted(arrived)
    flights = [*arrived, *moment.flights]
    assert sorted(flight.number for flight in flights) == list(range(moment.started))
    # Two turns on one version of the model must not share their random draws.
    assert len({(f.round_num, f.client, f.turn) for f in flights}) == len(flights)


class Kill(Observer):
    """Keeps the files as a kill would leave them, after each of two rounds."""

    def finished_round(self, row):
        if row["round_num"] in (3, 8):
            shutil.copytree("whole", f"killed_{row['round_num']}")


_TROUBLE = {"dropout_probability": 0.2, "straggler_probability": 0.3, "corrupted_fraction": 0.25}
_MEMORY = {"compression": "quantize", "compression_error_feedback": True}


@pytest.mark.parametrize(
    "method",
    [
        {"protocol": "fedbuff", "corruption": "ipm", "aggregator": "centered_clipping", **_MEMORY},
        {"protocol": "fedasync", "clients_per_round": 1, "selection": "round_robin"},
        {"over_selection": 1.5, "deadline_seconds": 2, "selection": "by_size"},
    ],
    ids=["fedbuff", "fedasync", "sync"],
)
def test_threads_and_kills_change_nothing(method, backend):
    flags = {"task": toy_task(population([3, 9, 4, 7, 5, 8, 6, 2])), "backend": backend}
    flags |= {"client_speeds": "lognormal", "clients_per_round": 3, "client_batch_size": 4}
    flags |= {"client_learning_rate": 0.01}
    flags |= {"total_rounds": 12, "rounds_per_checkpoint": 2, **_TROUBLE, **method}

    def config(folder, threads):
        return Config.from_flags(flags | {"root_output_dir": folder, "threads": threads})

    whole = execute(config("whole", 1), Kill())
    assert whole.status == "done"
    for folder, threads in [("fresh", 2), ("killed_3", 3), ("killed_8", 1)]:
        assert_same_run(execute(config(folder, threads)), whole)


def test_a_checkpoint_grows_with_the_concurrency_and_not_the_population():
    flags = {"task": "synthetic", "num_clients": 10**5, "synthetic_max_examples": 60}
    flags |= {"protocol": "fedbuff", "selection": "uniform_fast", "max_eval_clients": 1}
    fedopt.run(**flags, concurrency=4, clients_per_round=1, total_rounds=12, experiment_name="big")
    with np.load("runs/checkpoints/big/round_000012.npz") as saved:
        flights = saved["population/flights"]
        versions = {int(name.split("/")[1]) for name in saved if name.startswith("versions/")}
    assert len(flights) == 3 and versions == set(flights["round_num"])

"""Under default flags a number is right, or the run is refused."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError, algorithms, optimizers, trees, xp
from fedopt.flags.config import Config
from tests.support import Linear, needs, toy_task

DRAWS = np.random.default_rng(0)
CLIENTS = {
    name: (DRAWS.normal(size=(size, 2)), DRAWS.normal(size=size))
    for name, size in {"a": 7, "b": 3, "c": 1, "d": 6}.items()
}
LINEAR = {"task": "synthetic", "num_clients": 3, "total_rounds": 1}


def gradient(w, x, y):
    return 2 * x.T @ (x @ w - y) / len(y)


def last(result, column="test/accuracy"):
    return result.metrics[column].iloc[-1]


# Optimizers


@pytest.mark.parametrize(
    ("name", "rate", "least"), [("yogi", 0.1, 0.9), ("adagrad", 0.01, 0.6), ("ftrl", 0.1, 0.9)]
)
def test_a_server_optimizer_learns_with_a_rate_alone(name, rate, least):
    flags = {"server_optimizer": name, "server_learning_rate": rate, "rounds_per_eval": 50}
    assert last(fedopt.run(**flags, total_rounds=50)) > least


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("name", sorted(set(optimizers.names()) - {"dummy"}))
def test_every_optimizer_descends_on_small_gradients(name, side, each_xp):
    rate = {"adadelta": 1.0, "sgd": 5.0, "momentum": 2.0}.get(name, 0.01)
    config = Config.from_flags({f"{side}_optimizer": name, f"{side}_learning_rate": rate})
    optimizer, goal = getattr(config, f"{side}_optimizer"), np.float32([1.1, -0.9])
    params = {"w": xp.asarray(np.float32([[1, -1]] if name == "muon" else [1, -1]))}
    state = optimizer.init(params)
    for _ in range(30):
        grads = {"w": 0.03 * (params["w"] - xp.asarray(goal))}
        params, state = optimizer.update(grads, state, params, rate)
    assert np.abs(xp.to_numpy(params["w"]) - goal).max() < 0.09


@needs("torch")
@pytest.mark.parametrize(
    ("name", "flags", "theirs", "arguments"),
    [
        ("adamw", {"weight_decay_rate": 0.1}, "AdamW", {"weight_decay": 0.1, "eps": 1e-6}),
        ("adagrad", {}, "Adagrad", {"eps": 1e-3}),
        ("ftrl", {}, "Adagrad", {"initial_accumulator_value": 1e-6, "eps": 0}),
    ],
)
def test_in_a_run_it_is_pytorchs(name, flags, theirs, arguments):
    import torch

    flags = {f"server_{name}_{field}": value for field, value in flags.items()}
    ours = Config.from_flags({"server_optimizer": name, "server_learning_rate": 1, **flags})
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0, 0.5]))
    reference = getattr(torch.optim, theirs)([weight], lr=0.1, **arguments)
    with xp.using("torch"):
        params = {"w": weight.detach().clone()}
        state = ours.server_optimizer.init(params)
        for step, rate in enumerate([0.1, 0.1, 0.05, 0.01]):
            weight.grad = torch.tensor([0.3, -0.01 * step, 0.0])
            reference.param_groups[0]["lr"] = rate
            reference.step()
            params, state = ours.server_optimizer.update({"w": weight.grad}, state, params, rate)
    assert_allclose(params["w"], weight.detach(), rtol=1e-5)


def test_outside_a_run_and_in_berts_preset_the_sources_defaults_hold():
    assert optimizers.get("yogi").initial_accumulator_value == 1
    assert not optimizers.get("adamw").bias_correction
    assert not Config.from_flags({"preset": "bert"}).server_optimizer.bias_correction


# Epochs


@dataclass(frozen=True)
class Stackable(Linear):
    stackable = True


class CountingSteps(algorithms.FedAvg):
    def end(self, client, local):
        return super().end(client, local)._replace(counters={"steps": client.steps})


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize(("batch", "cap"), [(3, None), (50, None), (2, 12)])
def test_each_epoch_is_cut_into_batches_on_its_own(batch, cap, stacks, backend):
    ends, rows, steps = [], [], 0
    for x, y in CLIENTS.values():
        w, left = np.zeros(2), cap or math.inf
        for start in [*range(0, len(y), batch)] * 3:
            stop = min(start + batch, len(y), start + left)
            if stop > start:
                w = w - 0.1 * gradient(w, x[start:stop], y[start:stop])
                left, steps = left - (stop - start), steps + 1
        ends.append(w)
        rows.append(min(3 * len(y), cap or math.inf))
    result = fedopt.run(
        task=toy_task(CLIENTS, model=Stackable(2)),
        algorithm=CountingSteps(),
        client_epochs_per_round=3,
        client_batch_size=batch,
        max_elements_per_client=cap,
        stack_clients=stacks,
        backend=backend,
        total_rounds=1,
    )
    assert_allclose(result.params["w"], np.average(ends, 0, rows), rtol=1e-5)
    assert last(result, "train/num_batches") == last(result, "train/steps") == steps


def test_a_straggler_stops_between_two_of_those_batches():
    flags = {"client_epochs_per_round": 3, "client_batch_size": 5, "straggler_probability": 1}
    rows = fedopt.run(task=toy_task({"a": CLIENTS["a"]}), total_rounds=30, **flags).metrics[1:]
    seen = set(zip(rows["train/num_batches"], rows["train/num_examples"], strict=True))
    assert seen == {(1, 5), (2, 7), (3, 12), (4, 14), (5, 19)}


def test_the_six_benchmarks_batch_as_their_source_does():
    tasks = {name.partition("/")[0] for name in fedopt.presets.available() if "/" in name}
    found = [Config.from_flags({"task": task}).training.client_batching for task in tasks]
    assert found == ["across_epochs"] * 6


# Personal methods


def test_pfedme_is_scored_with_the_proximal_point_on_all_rows(backend):
    flags = {"pfedme_lambda": 5, "pfedme_steps": 60, "client_batch_size": 3, "total_rounds": 2}
    result = fedopt.run(task=toy_task(CLIENTS), algorithm="pfedme", backend=backend, **flags)
    losses = []
    for x, y in CLIENTS.values():
        curvature = 2 * x.T @ x / len(y) + 5 * np.eye(2)
        theta = np.linalg.solve(curvature, 2 * x.T @ y / len(y) + 5 * result.params["w"])
        losses.append(np.mean((x @ theta - y) ** 2))
    assert_allclose(result.client_metrics["loss"], losses, rtol=1e-4)


def test_local_trains_everyone_in_every_round():
    clients = {f"{number:02}": CLIENTS["a"] for number in range(12)}
    result = fedopt.run(task=toy_task(clients), algorithm="local", total_rounds=2)
    (x, y), w = CLIENTS["a"], np.zeros(2)
    for _ in range(2):
        w = w - 0.1 * gradient(w, x, y)
    assert_allclose(result.client_metrics["loss"], [np.mean((x @ w - y) ** 2)] * 12, rtol=1e-5)


@pytest.mark.parametrize("held_out", [0, 0.2])
def test_personal_scores_are_the_honest_clients(held_out):
    flags = {"algorithm": "ditto", "corruption": "flip_labels", "corrupted_fraction": 0.3}
    result = fedopt.run(**flags, total_rounds=15, rounds_per_eval=15, validation_fraction=held_out)
    clients = result.client_metrics
    honest, attackers = (clients[clients["corrupted"] == value] for value in (0, 1))
    assert len(attackers) == 9 and attackers["accuracy"].mean() < honest["accuracy"].mean() / 2
    pooled = np.average(honest["accuracy"], weights=honest["num_examples"])
    assert last(result) == pytest.approx(pooled)
    assert last(result, "test/accuracy_client_mean") == pytest.approx(honest["accuracy"].mean())
    everyone = fedopt.run(
        **flags,
        total_rounds=15,
        rounds_per_eval=15,
        validation_fraction=held_out,
        score_corrupted_clients=True,
    )
    assert last(everyone) < pooled
    assert last(everyone, "eval/num_examples") > last(result, "eval/num_examples")


def test_fine_tuning_outlasts_a_schedule_that_falls_to_zero():
    flags = {"client_lr_schedule": "cosine", "client_lr_total_steps": 1, "total_rounds": 2}
    result = fedopt.run(task=toy_task(CLIENTS), finetune_epochs=1, **flags)
    w = result.params["w"]
    losses = [np.mean((x @ (w - 0.1 * gradient(w, x, y)) - y) ** 2) for x, y in CLIENTS.values()]
    assert_allclose(result.client_metrics["loss"], losses, rtol=1e-5)


def test_a_model_with_an_untrained_head_is_neither_scored_nor_exported():
    result = fedopt.run(algorithm="fedrep", fedrep_head_epochs=1, total_rounds=1)
    assert "test/accuracy_global" not in result.metrics
    with pytest.raises(InputError, match=r"trained no shared model.*--client"):
        result.export("shared.npz")
    assert result.export("own.npz", client=result.client_metrics["client_id"][0]).exists()


def test_a_client_without_a_model_of_its_own_is_left_out():
    task = toy_task({"a": CLIENTS["a"]}, test=CLIENTS)
    result = fedopt.run(task=task, algorithm="local", total_rounds=1)
    assert list(result.client_metrics["client_id"]) == ["a"]
    assert last(result, "test/num_examples") == 7


# Robustness


@dataclass(frozen=True)
class Centred(Linear):
    """Keeps the mean of its last batch's inputs, as batch normalization would."""

    statistics = ("centre",)

    def init(self, rng):
        return super().init(rng) | {"centre": np.zeros(2, np.float32)}

    def forward(self, params, x, key):
        return self.apply(params, x, key, True), {"centre": xp.mean(x, 0)}


@pytest.mark.parametrize(
    "defence", [{"aggregator": "median"}, {"aggregator": "krum"}, {"clip_norm": 1}], ids=str
)
def test_one_loud_client_cannot_move_the_statistics(defence, backend):
    clients = CLIENTS | {"loud": (np.full((4, 2), 1e4), np.zeros(4))}
    task = toy_task(clients, model=Centred(2))
    result = fedopt.run(task=task, total_rounds=2, backend=backend, **defence)
    expected = np.median([x.mean(0) for x, _ in clients.values()], 0)
    assert_allclose(result.params["centre"], expected, rtol=1e-5)


def test_a_run_that_loses_honest_updates_has_diverged():
    clients = CLIENTS | {"huge": (np.full((2, 2), 1e30), np.full(2, 1e30))}
    result = fedopt.run(task=toy_task(clients, test=CLIENTS), total_rounds=20)
    assert result.status == "diverged"
    assert "in round 5, 5 of 25 honest updates were not finite" in result.reason


def test_a_run_that_drops_only_attackers_is_done():
    attack = {"corrupted_fraction": 0.25, "corruption": "scale", "corruption_scale": 1e38}
    clients = {name: (x, y + 1e3) for name, (x, y) in CLIENTS.items()}
    result = fedopt.run(task=toy_task(clients), total_rounds=6, **attack)
    assert result.status == "done"
    assert list(result.metrics["train/dropped_corrupted_clients"][1:]) == [1] * 6


# Slips


class Plural(algorithms.FedAvg):
    def gradients(self, client, params, batch): ...


class Finishing(algorithms.FedAvg):
    def finish(self, client, local): ...


class Declaring(algorithms.FedAvg):
    uses_client_los = True


class Forgetful(algorithms.FedAvg):
    def init_memory(self, params):
        return trees.zeros_like(params)


class Helped(algorithms.FedAvg):
    def gradient_of(self, client, params, batch):
        return batch.gradient(params)

    def gradient(self, client, params, batch):
        return self.gradient_of(client, params, batch)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": Plural()}, "has `gradients`.*Did you mean `gradient`"),
        ({"algorithm": Finishing()}, "has `finish`.*begin, broadcast.*end"),
        ({"algorithm": Declaring()}, "Did you mean `uses_client_loss`"),
        ({"algorithm": Forgetful()}, "returns no `memory`"),
        ({"algorithm": "moon"}, "it would be fedavg"),
        ({"algorithm": "fedrep"}, "no trained weight to share"),
        ({"preset": "fedper"}, "no trained weight to share"),
        ({"preset": "fedbn"}, "has no such layer"),
        ({"num_clients": 10, "corruption": "alie", "corrupted_fraction": 0.2}, "Set --alie_z"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_quietly_be_another_method_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**LINEAR | flags)
    assert not Path("runs").exists()


def test_a_helper_that_is_called_is_no_slip():
    helped, plain = fedopt.run(**LINEAR, algorithm=Helped()), fedopt.run(**LINEAR)
    np.testing.assert_equal(helped.params, plain.params)


@pytest.mark.parametrize("source", ["global", "own"])
def test_a_draw_that_tracing_would_freeze_is_refused(source):
    class Noisy(algorithms.FedAvg):
        def gradient(self, client, params, batch):
            draws = np.random if source == "global" else np.random.default_rng()
            return trees.scale(batch.gradient(params), draws.uniform())

    with pytest.raises(InputError, match="every client and step would get the same"):
        fedopt.run(**LINEAR, algorithm=Noisy())

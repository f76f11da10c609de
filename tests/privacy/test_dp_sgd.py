"""Example-level privacy: the step against NumPy, and ε against dp-accounting's known values."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fedopt
from fedopt import InputError, xp
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config
from fedopt.models import MLP
from fedopt.privacy import accounting
from fedopt.rounds.loader import Job
from tests.algorithms import rules
from tests.algorithms.rules import RATE, ROUNDS, as_vector
from tests.algorithms.test_methods import FLAGS, run
from tests.support import assert_same_run, needs, task_of, toy_task

PRIVATE = {"dp_unit": "example", "dp_noise_multiplier": 1, "clip_norm": 0.5, "dp_seed": 4}
QUIET = PRIVATE | {"dp_noise_multiplier": 0}


def loader_of(flags):
    config = Config.from_flags(flags)
    return assembly.prepared(config, assembly.load_data(config)).loader


def of_sizes(*sizes, features=1):
    return toy_task({str(i): (np.zeros((n, features)), np.arange(n)) for i, n in enumerate(sizes)})


def test_three_rounds_equal_clipping_each_row_in_numpy(backend):
    loader, w, lengths = loader_of(FLAGS | QUIET), rules.start(), []
    for number in range(1, ROUNDS + 1):
        models = []
        for client in (0, 1):
            work, v = loader.load(number, Job(client, secret=4)), w
            for rows in np.split(np.arange(len(work.y)), work.ends[:-1]):
                grads = [rules.gradient(v, work.x[[r]], work.y[[r]]) for r in rows]
                v = v - RATE * sum(g * min(1, 0.5 / (np.linalg.norm(g) + 1e-6)) for g in grads) / 2
                lengths.append(len(rows))
            models.append(v)
        w = np.average(models, 0, [3 * 2, 2 * 2])  # By the expected rows, as the true are secret.
    assert {0, 1, 2, 3} <= {*lengths}
    assert_allclose(as_vector(run(**QUIET, backend=backend).params), w, atol=2e-6)


def test_without_noise_sampling_or_clipping_it_is_full_batch_descent(backend):
    flags = {"client_batch_size": 100, "client_epochs_per_round": 2, "backend": backend}
    result = run(**QUIET | {"clip_norm": 1e6}, **flags)
    assert_allclose(as_vector(result.params), as_vector(run(**flags).params), atol=1e-6)


def test_batches_are_poisson_samples():
    loader = loader_of(
        PRIVATE | {"task": of_sizes(40), "client_batch_size": 4, "client_epochs_per_round": 300}
    )
    work = loader.load(1, Job(0, secret=4))
    lengths = np.diff(work.ends, prepend=0)
    assert len(lengths) == 3000
    assert (lengths.mean(), lengths.var()) == pytest.approx((4, 3.6), rel=0.08)
    assert stats.chisquare(np.bincount(work.y.astype(int))).pvalue > 0.01
    assert all(len({*rows}) == len(rows) for rows in np.split(work.y, work.ends[:-1]))


def test_every_step_adds_fresh_noise_of_the_stated_size(backend):
    """The gradients are 0, and a third of the batches are empty."""
    task = of_sizes(8, 8, features=20_000)
    flags = PRIVATE | {"dp_noise_multiplier": 3, "client_batch_size": 1, "total_rounds": 2}
    w = fedopt.run(task=task, backend=backend, **flags).params["w"]
    assert w.std() == pytest.approx(0.1 * 3 * 0.5 * np.sqrt(8 * 2 / 2), rel=0.02)
    assert stats.normaltest(w).pvalue > 0.001


def test_one_row_moves_the_sum_by_at_most_the_bound(backend):
    def moved(outlier):
        task = toy_task({"a": ([[1, 0], [0, 1], [outlier, outlier]], [0.1, 0.1, 9])})
        flags = QUIET | {"client_learning_rate": 3, "total_rounds": 1, "divergence_loss": 1e38}
        return fedopt.run(task=task, backend=backend, **flags).params["w"]

    for outlier in (1e3, 1e30):
        assert np.linalg.norm(moved(outlier) - moved(0)) <= 0.5 * (1 + 1e-6)


def test_the_noise_is_secret_and_a_run_still_resumes_exactly(backend):
    flags = PRIVATE | {"dp_seed": None, "backend": backend, "straggler_probability": 0.3}
    first, second = (run(**flags, total_rounds=1, experiment_name=name) for name in "ab")
    assert (as_vector(first.params) != as_vector(second.params)).all()
    flags["dp_seed"] = 4
    run(**flags, total_rounds=2, experiment_name="resumed")
    assert_same_run(run(**flags, experiment_name="resumed"), run(**flags))


@pytest.mark.parametrize(
    ("size", "noise", "rounds", "steps", "rdp", "pld"),
    [
        (100, 1, 2, 50, 1.2141, 0.7180),
        (100, 1, 4, 250, 2.1014, 1.8282),
        (10, 2, 5, 40, 3.6797, 3.3597),
    ],
)
def test_epsilon_is_over_all_of_a_clients_turns(size, noise, rounds, steps, rdp, pld):
    flags = PRIVATE | {"task": of_sizes(size, 3 * size), "dp_noise_multiplier": noise}
    flags |= {"client_batch_size": 1, "client_steps_per_round": steps, "total_rounds": rounds}
    for accountant, expected in (("rdp", rdp), ("pld", pld)):
        result = fedopt.run(dp_accountant=accountant, **flags)
        assert result.metrics["privacy/epsilon"].iloc[-1] == pytest.approx(expected, abs=1e-4)
        small, large = result.client_metrics["epsilon"]
        assert large < small == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        {"clients_per_round": 1, "selection": "round_robin"},
        {"protocol": "gossip", "compression": "quantize", "aggregator": "median"},
        {"protocol": "hierarchical", "clients_per_round": 2},
        {"protocol": "fedbuff", "clients_per_round": 2},
        {"algorithm": "scaffold", "dropout_probability": 0.4},
        {"algorithm": "local"},
    ],
    ids=str,
)
def test_each_client_pays_for_the_steps_that_it_took(flags):
    sizes = {"0": 6, "1": 4, "2": 10}
    result = fedopt.run(
        task=of_sizes(*sizes.values()),
        client_batch_size=2,
        total_rounds=2,
        log_clients=True,
        **PRIVATE,
        **flags,
    )
    log = (Path(result.folder) / "client_rounds.csv").read_text().splitlines()[1:]
    steps = {
        name: n // 2 * sum(line.split(",")[1] == name for line in log) for name, n in sizes.items()
    }
    expected = [accounting.epsilon(2 / sizes[c], 1, n, 1e-5) if n else 0 for c, n in steps.items()]
    assert_allclose(result.client_metrics["epsilon"], expected)
    assert result.metrics["privacy/epsilon"].iloc[-1] == pytest.approx(max(expected))


@pytest.mark.parametrize(
    "flags",
    [
        {"clients_per_round": 2},
        {"protocol": "gossip"},
        {"protocol": "hierarchical", "clients_per_round": 2},
    ],
    ids=str,
)
def test_a_target_is_just_met(flags):
    flags = PRIVATE | flags | {"dp_noise_multiplier": None, "dp_target_epsilon": 2}
    result = fedopt.run(task=of_sizes(6, 4, 10, 7), client_batch_size=2, total_rounds=3, **flags)
    assert 1.999 < result.metrics["privacy/epsilon"].iloc[-1] <= 2


class Peeking(fedopt.algorithms.FedAvg):
    def gradient(self, client, params, batch):
        return {name: grad + xp.sum(batch.x * 1) for name, grad in batch.gradient(params).items()}


class Repeating(fedopt.protocols.Protocol):
    def run_round(self, fed, state):
        jobs = fed.select(state)
        for _ in range(2):
            state = fed.apply(state, fed.train(fed.broadcast(state), jobs))
        return state


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"clip_norm": None}, "needs --clip_norm"),
        ({"clip_quantile": 0.5}, "reads the gradients' norms"),
        ({"dp_mechanism": "blt"}, "is for clients"),
        ({"selection": "power_of_choice", "clients_per_round": 1}, "reads clients' losses"),
        ({"algorithm": "fedlc"}, "reads a client's labels"),
        ({"algorithm": "qffl"}, "reads a client's loss"),
        ({"algorithm": "mime"}, "extra exchange"),
        ({"algorithm": "fedsam"}, "several gradients of one batch"),
        ({"algorithm": "fedproto"}, "reads a batch's rows|loss of its own"),
        ({"algorithm": Peeking()}, "reads a batch's rows"),
        ({"dp_delta": 0.3}, "one of 5 examples"),
        ({"dp_noise_multiplier": None, "dp_target_epsilon": 1, "protocol": "fedbuff"}, "how often"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_leave_a_client_without_noise_is_refused(flags, message, backend):
    with pytest.raises(InputError, match=message):
        run(**PRIVATE | flags, backend=backend)
    assert not Path("runs").exists()


def test_a_protocol_cannot_use_one_turns_noise_twice():
    with pytest.raises(InputError, match="repeats its noise"):
        run(**PRIVATE, protocol=Repeating())


def test_a_task_that_cuts_records_into_rows_is_refused():
    class Doubling(type(of_sizes(4))):
        def examples(self, records, rng):
            return records["x"].repeat(2, 0), records["y"].repeat(2)

    with pytest.raises(InputError, match="one row of each record"):
        fedopt.run(task=Doubling(), **PRIVATE)


@needs("torch")
@pytest.mark.parametrize("kind", ["pure", "own loss", "dataset"])
def test_a_modules_step_equals_a_loop_over_its_rows(kind):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4)
            self.shared, self.head = nn.Linear(16, 16), nn.Linear(16, 3)

        def forward(self, x):
            h = self.norm(self.conv(x)).flatten(1)
            return self.head(self.shared(self.shared(h).tanh()))

    draws = torch.Generator().manual_seed(0)
    x, y = torch.randn(5, 1, 4, 4, generator=draws), torch.arange(5) % 3
    rows = {"a": {"x": x.movedim(1, 3).numpy(), "y": y.numpy()}}
    flags = {"task": task_of(rows, rows, MLP((16, 3)))}
    if kind == "own loss":
        flags["loss"] = lambda outputs, targets: nn.functional.cross_entropy(outputs, targets)
    if kind == "dataset":
        own = torch.utils.data.TensorDataset(x, y)
        flags = {"data": fedopt.data.from_torch([own], own)}
    start, end = (
        fedopt.run(model=Net, total_rounds=n, **QUIET | {"clip_norm": 2.0}, **flags).params
        for n in (0, 1)
    )
    module, norms = Net(), []
    module.load_state_dict({name: torch.tensor(values) for name, values in start.items()})
    for row in range(5):
        loss = nn.functional.cross_entropy(module(x[[row]]), y[[row]])
        grads = torch.autograd.grad(loss, list(module.parameters()))
        norms.append(torch.cat([grad.flatten() for grad in grads]).norm().item())
        for name, grad in zip(dict(module.named_parameters()), grads, strict=True):
            start[name] = start[name] - 0.1 * min(1, 2.0 / (norms[-1] + 1e-6)) * grad.numpy() / 5
    assert min(norms) < 2.0 < max(norms)
    for name, values in start.items():
        assert_allclose(end[name], values, atol=1e-6)


@needs("torch")
def test_batch_norm_is_refused():
    from torch import nn

    def build():
        return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 10))

    with pytest.raises(InputError, match="Use GroupNorm"):
        fedopt.run(model=build, **PRIVATE)

"""What a round asks of a GPU, as the stand-in counts it, beside a plain PyTorch loop."""

import contextlib
import functools

import pytest

import fedopt

torch = pytest.importorskip("torch")

from benchmarks.rounds import workloads  # noqa: E402
from benchmarks.rounds.contenders import fedopt_torch, torch_loop  # noqa: E402
from fedopt.engines.torch.stacking import Stack  # noqa: E402
from fedopt.rounds.client import ClientSide  # noqa: E402
from tests.gpu import stand_in  # noqa: E402
from tests.pytorch import modules  # noqa: E402


class Enough(KeyboardInterrupt):
    pass


def count_a_round(counts, train, skipped):
    rounds = iter(range(skipped))

    def finished(loss):
        if next(rounds, None) is None:
            found.append((counts.kernels.copy(), counts.waits.copy(), counts.uploaded_bytes))
            raise Enough
        counts.reset()

    found = []
    counts.reset()
    with contextlib.suppress(Enough):
        train(finished)
    return found[0]


@pytest.mark.parametrize(
    ("name", "cohort", "share"),
    [("logistic", 50, 0.15), ("2nn", 50, 0.15), ("cnn", 50, 0.15), ("resnet", 4, 1)],
)
def test_a_round_launches_few_kernels_and_waits_twice(name, cohort, share, counts, monkeypatch):
    # A tenth of the rows, in a tenth of the batch, makes the same steps.
    workload = workloads.WORKLOADS[name]._replace(cohort=cohort, batch_size=2)
    monkeypatch.setitem(workloads.WORKLOADS, name, workload)
    clients = [(x[::10], y[::10]) for x, y in workloads.random_clients(name)]

    def by_hand(steps):
        one = [tuple(part[:1].repeat(2 * steps, 0) for part in clients[0])]
        with stand_in.selected():
            train = functools.partial(torch_loop.train, name, one, device=stand_in.DEVICE)
            return count_a_round(counts, train, 0)[0]

    # Each of the loop's clients and steps launches the same. Its sum starts from zeros only once.
    first, second = by_hand(1), by_hand(2)
    later_steps = sum((len(y) - 1) // 2 for _, y in clients)
    plain = cohort * (first.total() - first["zeros_like"]) + later_steps * (second - first).total()
    kernels, waits, uploaded = count_a_round(
        counts, lambda f: fedopt_torch.train(name, clients, f), 1
    )
    assert 0 < kernels.total() <= share * plain, kernels
    assert waits.total() <= 2, waits
    assert uploaded < sum(x.nbytes for x, _ in clients) / 20


def test_a_language_models_step_waits_once_apart_from_transformers_own_checks(
    counts, language_flags, monkeypatch
):
    step, waits = ClientSide.step, []

    def counted(*arguments):
        counts.reset()
        after = step(*arguments)
        waits.append(counts.waits.copy())
        return after

    monkeypatch.setattr(ClientSide, "step", counted)
    fedopt.run(**language_flags | {"total_rounds": 1, "clients_per_round": 1}, threads=1)
    assert waits[1:]
    for step_waits in waits[1:]:
        ours = [place for place in step_waits.elements() if "masking_utils.py" not in place]
        assert len(ours) == 1 and step_waits.total() <= 3, step_waits


def test_a_stack_is_only_as_tall_as_its_activations_allow(counts, monkeypatch):
    heights, start = [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", lambda *a: heights.append(len(a[3])) or start(*a))

    def tallest(batch):
        heights.clear()
        fedopt.run(model=modules.noisy, total_rounds=1, client_batch_size=batch)
        return max(heights)

    counts.memory = 12 * 500_000
    # At least the hidden layer's inputs and outputs are kept, in float32.
    assert 2 < tallest(20) <= 500_000 // (20 * 2 * 256 * 4)
    assert tallest(20 + 1) < tallest(5) == 10


def test_the_stand_in_refuses_what_cuda_does(counts):
    with stand_in.selected():
        here = torch.ones(3, device=stand_in.DEVICE)
        with pytest.raises(RuntimeError, match="same device"):
            here + torch.ones(3)
        assert (here + 1).sum().item() == 6
    assert (counts.kernels.total(), counts.waits.total()) == (3, 1)

"""Tries a recipe on a few rows, so that a plug-in's mistakes show before anything is written."""

import contextlib
from collections.abc import Iterator

import numpy as np

from fedopt import trees
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines import debugging
from fedopt.engines.torch import runtime
from fedopt.engines.torch.eager import EagerFunctions
from fedopt.errors import InputError, cause_of
from fedopt.rounds.messages import Broadcast, JobData, Outcome, RoundInputs
from fedopt.rounds.rows import first_rows, sliced
from fedopt.rounds.scoring import full_mask
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.xp.torch import flat, torch

_INPUTS = RoundInputs(np.float32(0.01), np.float32(1), np.float32(1), np.zeros(2, np.int64))


@contextlib.contextmanager
def _unchanged(tree: Tree) -> Iterator[None]:
    tensors = dict(trees.named_leaves(tree, ""))
    before = {path: tensor._version for path, tensor in tensors.items()}
    yield
    for path, tensor in tensors.items():
        if tensor._version != before[path]:
            raise InputError(
                f"A plug-in changes {path[1:]} in place, while other clients are "
                "reading it. Write `v = v + g` for `v += g`, and use no method that ends in `_`."
            )


def _small_batch(setup: TrainingSetup) -> JobData:
    work = setup.sample
    x, y, data = sliced((work.x, work.y, work.data), 0, min(setup.spec.batch_size, 2))
    return work._replace(x=x, y=y, data=data)


def _sent(functions: EagerFunctions, index: int, setup: TrainingSetup, frozen: Params) -> Broadcast:
    sent = functions.exchange(index).broadcast(setup.state, _INPUTS)
    return sent._replace(weights={**sent.weights, **frozen})


def try_round(functions: EagerFunctions, setup: TrainingSetup, frozen: Params) -> None:
    """One client's first step in each exchange. The functions learn their shapes from it."""
    state, work = setup.state, _small_batch(setup)
    shared = {"state": state, "frozen": frozen}
    with _unchanged(shared):
        functions.scored_outputs({**state.weights, **frozen}, work.x, work.y)
        for index in range(len(setup.spec.exchanges)):
            exchange, sent = functions.exchange(index), _sent(functions, index, setup, frozen)
            memory = trees.map_leaves(torch.clone, runtime.placed(setup.memory))
            with _unchanged({"message": sent.message, "memory": memory, "lr": sent.lr}):
                partial = exchange.learn_shapes(sent, work, memory)
            replies = exchange.merge(exchange.zero(), partial)
            exchange.apply(state, replies, _INPUTS, setup.server_data(0, frozen))


def put_off(functions: EagerFunctions, setup: TrainingSetup, frozen: Params) -> None:
    """For --debug: the shapes come from the first real client, if there is one in time."""
    spec, work = setup.spec, _small_batch(setup)
    functions.draws.take_turns()
    if spec.model.has_metrics:
        with debugging.unseen(True):
            functions.scored_outputs({**setup.state.weights, **frozen}, work.x, work.y)

    def try_now() -> None:
        with debugging.unseen(True):
            try_round(functions, setup, frozen)

    for exchange in map(functions.exchange, range(len(spec.exchanges))):
        exchange.partial_grows = bool(spec.aggregator.bytes_held(1, 1)) or spec.gathers
        exchange.trial = try_now


def replay_steps(functions: EagerFunctions, setup: TrainingSetup, frozen: Params) -> str | None:
    """Turns replay on for a pure recipe. Returns the reason if a step cannot be recorded."""
    work = _small_batch(setup)
    obstacles = [
        functions.exchange(i).replay_steps(_sent(functions, i, setup, frozen), work, setup.memory)
        for i in range(len(setup.spec.exchanges))
    ]
    return obstacles[-1]


def stacking_obstacle(
    functions: EagerFunctions, setup: TrainingSetup, frozen: Params
) -> str | None:
    """Vetoes what is known or declared to stack, if two clients get other replies that way.

    `vmap` refuses a branch on a value, and a declaration may be wrong.
    """
    works, memories = [_with_rows(setup.sample, rows) for rows in (6, 4)], [setup.memory] * 2
    for index in range(len(setup.spec.exchanges)):
        exchange, sent = functions.exchange(index), _sent(functions, index, setup, frozen)
        try:
            found = list(exchange.outcomes(sent, works, memories, stacked=True))
        except (RuntimeError, ValueError, TypeError) as error:
            return f"a step cannot stack ({cause_of(error)})"
        expected = list(exchange.outcomes(sent, works, memories, stacked=False))
        if not all(map(_agree, _channels(found), _channels(expected))):
            return "a batch's rows affect each other"
        # Otherwise the clients part after their last steps, as when compression draws at random.
        exchange.stacks_contributions = not setup.spec.has_own_uploads
        try:
            exchange.train(sent, works, memories, stacked=True)
        except RuntimeError:
            exchange.stacks_contributions = False
    return None


def _with_rows(work: JobData, rows: int) -> JobData:
    """As one epoch."""
    x, y = first_rows((work.x, work.y), rows)
    facts = JobData.facts_of(work.client, work.num_examples, rows, work.label_counts)
    return work._replace(x=x, y=y, facts=facts)


def saved_bytes_per_row(setup: TrainingSetup, frozen: Params) -> int:
    """What a forward pass keeps for the backward pass, apart from the weights."""
    model, weights = setup.spec.model, {**setup.state.weights, **frozen}
    totals: list[int] = []

    def count(tensor: Tensor) -> None:
        totals[-1] += tensor.numel() * tensor.element_size()

    for rows in (2, 4):
        totals.append(0)
        work = _with_rows(setup.sample, rows)
        x, y = runtime.placed((work.x, work.y))
        watched = {n: weights[n].detach().requires_grad_() for n in setup.spec.roles.params}
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda t: t):
            outputs, _ = model.forward(weights | watched, x, 0)
            model.score(getattr(outputs, "outputs", outputs), y, full_mask(y))
    return (totals[1] - totals[0]) // 2


def _channels(outcomes: list[Outcome]) -> list[Tensor]:
    """Each as one vector, since a tensor such as a bias before BatchNorm holds only rounding."""
    parts = [trees.leaves(part) for one in outcomes for part in (*one.reply, *one[1:])]
    return [flat.joined(*(leaf.double() for leaf in leaves)) for leaves in parts if leaves]


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Loosely, for bfloat16's sake. A padded row that counts makes a far larger difference."""
    return bool((found - expected).norm() <= 0.02 * expected.norm() + 1e-7)

"""A user's `torch.optim.Optimizer` on the clients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedopt import backend, nest, trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError, cause_of
from fedopt.interop.users_optimizer import UsersOptimizer


class _Turn:
    """The optimizer of one client's turn. It is made at the first step, which tells the rate."""

    optimizer: Any = None
    weights: Params


@dataclass(frozen=True)
class TorchOptimizer(UsersOptimizer):
    make: Callable[..., Any]

    def __post_init__(self) -> None:
        """The field is no flag."""

    def init(self, params: Params) -> Tree:
        return _Turn()

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        if state.optimizer is None:
            self._begin(state, params, lr)
        for name, weight in state.weights.items():
            # It steps in place, and an algorithm may still hold what it gave us.
            weight.data = params[name].clone()
            weight.grad = None if getattr(grads[name], "is_unused", False) else grads[name].clone()
        try:
            state.optimizer.step()
        except TypeError as error:
            problem = f"cannot take a step from gradients alone: {cause_of(error)}"
            raise FlagError("client_optimizer", problem) from error
        return {name: weight.data for name, weight in state.weights.items()}, state

    def _begin(self, turn: _Turn, params: Params, lr: Tensor) -> None:
        as_weight = backend.import_torch().nn.Parameter
        turn.weights = {name: as_weight(values.data) for name, values in params.items()}
        turn.optimizer = self._made(list(turn.weights.values()), float(lr))

    def _made(self, parameters: list[Any], lr: float) -> Any:
        try:
            optimizer = self.make(parameters, lr)
        except (TypeError, ValueError) as error:
            problem = f"fails when it is given (parameters, lr): {cause_of(error)}"
            raise FlagError("client_optimizer", problem) from error
        if not isinstance(optimizer, backend.import_torch().optim.Optimizer):
            kind = type(optimizer).__name__
            raise FlagError("client_optimizer", f"must return a torch.optim.Optimizer, not {kind}.")
        held = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        if not held <= set(map(id, parameters)):
            raise FlagError("client_optimizer", "must optimize the parameters that it is given.")
        return optimizer


def _options(turn: _Turn) -> str:
    return repr([group | {"params": None} for group in turn.optimizer.param_groups])


@dataclass(frozen=True)
class LastingTorchOptimizer(TorchOptimizer):
    """Its state is a tree of tensors, so that it can outlast a turn, and be saved."""

    def init(self, params: Params) -> Tree:
        # One step shows what it keeps.
        self._begin(turn := _Turn(), params, 1e-3)
        before = _options(turn)
        super().update(nest.map_leaves(xp.ones_like, params), turn, params, 1e-3)
        kept = {name: turn.optimizer.state[weight] for name, weight in turn.weights.items()}
        if _options(turn) != before or not all(map(xp.is_tensor, nest.leaves(kept))):
            raise FlagError(
                "client_optimizer",
                "keeps more than tensors for each weight, so its state cannot last between rounds.",
            )
        return {n: (xp.zeros([]), trees.zeros_like(own)) for n, own in kept.items()}

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        self._begin(turn := _Turn(), params, lr)
        kept = turn.optimizer.state
        for name, (has_stepped, own) in state.items():
            if has_stepped:
                kept[turn.weights[name]] = nest.map_leaves(lambda values: values.clone(), own)
        params, _ = super().update(grads, turn, params, lr)
        stepped = {name: kept[weight] for name, weight in turn.weights.items() if kept[weight]}
        return params, state | {name: (xp.ones([]), own) for name, own in stepped.items()}

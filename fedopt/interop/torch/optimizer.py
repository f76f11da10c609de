"""A user's `torch.optim.Optimizer` on the clients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from fedopt import backend
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError, cause_of
from fedopt.optimizers.base import Optimizer


@dataclass(frozen=True)
class UsersOptimizer(Optimizer):
    """What --client_optimizer=FILE.py:NAME selects. A run gives it the function."""

    is_users: ClassVar[bool] = True

    def init(self, params: Params) -> Tree:
        raise FlagError("client_optimizer", "is a function, which only a run can call.")

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        return params, self.init(params)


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
        torch = backend.import_torch()
        if state.optimizer is None:
            state.weights = {name: torch.nn.Parameter(w.data) for name, w in params.items()}
            state.optimizer = self._made(list(state.weights.values()), float(lr))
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

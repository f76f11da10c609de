from dataclasses import dataclass
from typing import ClassVar

from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.optimizers.base import Optimizer


@dataclass(frozen=True)
class UsersOptimizer(Optimizer):
    """What --client_optimizer=FILE.py:NAME selects. A run gives it the function."""

    is_users: ClassVar[bool] = True

    def init(self, params: Params) -> Tree:
        raise FlagError("client_optimizer", "is a function, which only a run can call.")

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        return params, self.init(params)

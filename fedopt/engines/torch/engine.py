"""PyTorch's engine: a client on each core, or a stack of small clients on each GPU."""

import sys

from fedopt.backend import Params
from fedopt.engines import unkeyed
from fedopt.engines.local import Functions, LocalEngine
from fedopt.engines.settings import ExecutionSettings
from fedopt.engines.torch import trial
from fedopt.engines.torch.eager import EagerFunctions
from fedopt.errors import FlagError
from fedopt.rounds.messages import Broadcast, Controls, Partial, State, Summary
from fedopt.rounds.workload import Workload
from fedopt.xp.torch import torch

# Weights times records.
_LEAST_WORK_IN_A_BLOCK = 4_000_000
_LARGEST_MODEL_STACKED = 2_000_000
_LARGEST_MODEL_REPLAYED = 500_000


class FrameworkEngine(LocalEngine):
    def __init__(self, workload: Workload, settings: ExecutionSettings) -> None:
        super().__init__(workload, settings)
        # Threads that start from now on take this count, and keep it.
        self._users_threads = torch.get_num_threads()
        torch.set_num_threads(1)
        self._has_warned = False

    def _functions(self, frozen: Params) -> Functions:
        functions, workload = EagerFunctions(self.workload.recipe), self.workload
        trial.try_round(functions, workload, frozen)
        wanted = self.settings.stack_clients
        if wanted is None:
            wanted = self.is_accelerated and self.model_size <= _LARGEST_MODEL_STACKED
        may_stack = wanted and workload.recipe.can_stack
        self._stacks = may_stack and trial.stacks_faithfully(functions, workload, frozen)
        if self.settings.stack_clients and not self._stacks:
            raise FlagError(
                "stack_clients",
                "is set, but the model or algorithm cannot stack: it branches on a value, draws at "
                "random, or lets a batch's rows affect each other.",
            )
        if not self.is_accelerated and self.model_size <= _LARGEST_MODEL_REPLAYED:
            for index in range(len(workload.recipe.exchanges)):
                functions.exchange(index).replay_steps()
        return functions

    def stacks(self, clients: int) -> bool:
        return self._stacks and clients > 1

    def fewest_records(self) -> int:
        return sys.maxsize if self._stacks else _LEAST_WORK_IN_A_BLOCK // self.model_size

    # With Python's branches, a draw need not show in a trial. So every exchange is watched.

    def broadcast(self, exchange: int, state: State, controls: Controls) -> Broadcast:
        with self._on_server():
            self._generators = trial.generator_states()
        return super().broadcast(exchange, state, controls)

    def apply(
        self, exchange: int, state: State, partial: Partial, controls: Controls
    ) -> tuple[State, Summary]:
        result = super().apply(exchange, state, partial, controls)
        with self._on_server():
            if not self._has_warned and trial.generator_states() != self._generators:
                unkeyed.warn("PyTorch's global generator")
                self._has_warned = True
        return result

    def close(self) -> None:
        super().close()
        torch.set_num_threads(self._users_threads)

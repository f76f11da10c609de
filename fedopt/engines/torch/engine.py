"""PyTorch's engine: a client on each core, or a stack of small clients on each GPU."""

import logging
import sys
from collections.abc import Callable, Sequence

from fedopt.backend import Params
from fedopt.engines.base import Value
from fedopt.engines.local import Functions, LocalEngine
from fedopt.engines.runtime import return_freed_memory
from fedopt.engines.settings import ExecutionSettings
from fedopt.engines.torch import runtime, trial
from fedopt.engines.torch.eager import EagerFunctions
from fedopt.engines.torch.resident import ResidentRows
from fedopt.errors import FlagError
from fedopt.rounds import blocks, rows
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Broadcast, RoundInputs, State
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.xp.torch import torch

_log = logging.getLogger(__name__)

# Weights times records.
_LEAST_WORK_IN_A_BLOCK = 4_000_000
_LARGEST_MODEL_STACKED = 2_000_000
_LARGEST_MODEL_REPLAYED = 500_000
_LARGE_MODEL = 5_000_000
# One for the rows that stay on it, and one for what each of two stacks saves for its backward pass.
# The rest is for what that pass needs besides, and for a sweep's other workers.
_SHARES_OF_A_GPU, _MOST_BYTES_IN_A_SHARE = 12, 2 * 2**30
_CANNOT_STACK = "the model, loss, algorithm or optimizer is not known to keep rows apart"


class FrameworkEngine(LocalEngine):
    def __init__(self, setup: TrainingSetup, settings: ExecutionSettings) -> None:
        super().__init__(setup, settings)
        # Threads that start from now on take this count, and keep it.
        self._users_threads = torch.get_num_threads()
        torch.set_num_threads(1)

    def _functions(self, frozen: Params) -> Functions:
        functions, setup = EagerFunctions(self.setup.spec), self.setup
        self._draws = functions.draws
        if self.settings.debug:
            trial.put_off(functions, setup, frozen)
            self._stacks = False
            return functions
        trial.try_round(functions, setup, frozen)
        asked = self.settings.stack_clients
        if asked or (asked is None and self.is_accelerated):
            obstacle = self._stacking_obstacle(functions, frozen)
            if obstacle and asked:
                raise FlagError("stack_clients", f"is set, but {obstacle}.")
            self._stacks, path = obstacle is None, "stacked"
        elif self.is_accelerated:
            self._stacks, path, obstacle = False, "stacked", "--nostack_clients is set"
        else:
            self._stacks, path, obstacle = False, "replayed", self._try_replay(functions, frozen)
        if self.is_accelerated:
            self._fit_to_gpu(functions, frozen)
        _log.info("  steps: %s", f"plain, not {path}, as {obstacle}" if obstacle else path)
        return functions

    def _fit_to_gpu(self, functions: EagerFunctions, frozen: Params) -> None:
        room = min(map(runtime.memory_of, self.setup.devices)) // _SHARES_OF_A_GPU
        self._room = min(room, _MOST_BYTES_IN_A_SHARE)
        resident = ResidentRows(self._room)
        for index in range(len(self.setup.spec.exchanges)):
            functions.exchange(index).rows = resident
        if self._stacks:
            self._saved_bytes_per_row = trial.saved_bytes_per_row(self.setup, frozen)

    def stack_plan(self, jobs: Sequence[Job], most: int) -> list[list[Job]]:
        size_of, sample = self.setup.loader.size, self.setup.sample
        # A record may make several rows, so only plain ones tell that batches are shorter.
        largest, size = max(map(size_of, jobs)), self.setup.spec.batch_size
        batch = min(size, largest) if self.setup.loader.is_plain else size
        inputs = rows.size_of(sample.x) // len(sample.y) * (largest + batch)
        fitting = self._room // (self._saved_bytes_per_row * batch + inputs)
        return blocks.plan_stacks(jobs, size_of, min(most, fitting), any_height=True)

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        if self.model_size > _LARGE_MODEL and not self.is_accelerated:
            return_freed_memory()
        return super().broadcast(exchange, state, inputs)

    def call(self, function: Callable[[Params], Value], weights: Params) -> Value:
        return self._draws.keyed(0, super().call, function, weights)

    def _stacking_obstacle(self, functions: EagerFunctions, frozen: Params) -> str | None:
        spec = self.setup.spec
        if not spec.can_stack("torch"):
            return spec.model.impurity() or _CANNOT_STACK
        # With the flag, the user vouches for a plug-in.
        if not self.settings.stack_clients:
            if self.model_size > _LARGEST_MODEL_STACKED:
                return "the model is too large to gain"
            if spec.step_impurity:
                return spec.step_impurity
        return trial.stacking_obstacle(functions, self.setup, frozen)

    def _try_replay(self, functions: EagerFunctions, frozen: Params) -> str | None:
        spec = self.setup.spec
        if self.model_size > _LARGEST_MODEL_REPLAYED:
            return "the model is too large to gain"
        if spec.row_noise:
            return "each step draws noise"
        if spec.algorithm.uses_client_loss:
            return "the algorithm scores all of a client's rows"
        impurity = spec.model.impurity() or spec.step_impurity
        return impurity or trial.replay_steps(functions, self.setup, frozen)

    def stacks(self, clients: int) -> bool:
        return self._stacks and clients > 1

    def fewest_records(self) -> int:
        return sys.maxsize if self._stacks else _LEAST_WORK_IN_A_BLOCK // self.model_size

    def close(self) -> None:
        super().close()
        torch.set_num_threads(self._users_threads)

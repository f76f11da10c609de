"""The default engine: each block of clients is one call of a graph."""

import functools
import logging

from fedopt.backend import Params
from fedopt.engines.local import Functions, LocalEngine
from fedopt.engines.runtime import thread_variables
from fedopt.engines.tensorflow import runtime
from fedopt.engines.tensorflow.graphs import graphs_for

_log = logging.getLogger(__name__)

# Weights times records. A dense model uses each weight once for a record, whereas others may use
# it hundreds of times.
_LEAST_WORK_IN_A_BLOCK, _LEAST_DENSE_WORK_IN_A_BLOCK = 4_000_000, 250_000_000
_LARGEST_MODEL_STACKED_ON_CPU = 10_000
_FEWEST_CLIENTS_STACKED_ON_CPU = 16


@functools.cache
def _warn_of_other_threads() -> None:
    _log.warning(
        "TensorFlow was in use before this run, so it keeps its own threads: the run is "
        "slower, and its last digits may vary. To avoid that, start Python with %s.",
        " ".join(f"{name}={value}" for name, value in thread_variables().items()),
    )


class FrameworkEngine(LocalEngine):
    def _functions(self, frozen: Params) -> Functions:
        if not runtime.has_our_threads():
            _warn_of_other_threads()
        graphs = graphs_for(self.setup, self.is_accelerated, self.settings.debug)
        # A plug-in's mistakes show in tracing, which must come before anything is written.
        if self.settings.engine == "native":
            for index in range(len(self.setup.spec.exchanges)):
                graphs.exchange(index)
        return graphs

    def stacks(self, clients: int) -> bool:
        if self.settings.debug:
            return False
        if self.settings.stack_clients is not None:
            return self.settings.stack_clients
        is_small = self.model_size <= _LARGEST_MODEL_STACKED_ON_CPU
        pays = self.is_accelerated or (is_small and clients >= _FEWEST_CLIENTS_STACKED_ON_CPU)
        return pays and self.setup.spec.can_stack("tensorflow")

    def fewest_records(self) -> int:
        is_dense = self.setup.spec.model.stackable
        least_work = _LEAST_DENSE_WORK_IN_A_BLOCK if is_dense else _LEAST_WORK_IN_A_BLOCK
        return least_work // self.model_size

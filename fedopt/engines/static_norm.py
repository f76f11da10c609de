"""HeteroFL's static batch norm: the whole model's statistics come from a pass over all rows.

Those of a narrow model would not fit it, as its layers sum fewer inputs.
"""

import numpy as np

from fedopt import rng, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines import runtime
from fedopt.engines.base import Engine
from fedopt.models.base import Arrays
from fedopt.rounds.loader import Job
from fedopt.rounds.rows import first_rows
from fedopt.rounds.scoring import full_mask


class StaticBatchNorm:
    """A layer moves a statistic from 0 to its momentum times the batch's value."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._setup = engine, engine.setup
        weights, names = self._setup.state.weights, self._setup.spec.roles.statistics
        with engine.on_server():
            self._names = [name for name in names if xp.is_floating(weights[name])]
        self.at_start: Arrays = engine.to_host({name: weights[name] for name in self._names})
        if self._names:
            rows = first_rows(self._setup.sample[:2], 2)
            from_0, from_1 = engine.scoring.map(
                lambda weights, start: self._moved(weights, rows, 2, start)[0], weights, [0, 1]
            )
            self._momenta = {n: 1 - np.median(from_1[n] - from_0[n]) for n in self._names}

    def measured(self, weights: Params) -> Params:
        """With the plain mean, over all clients' batches, of each batch's statistics."""
        if not self._names:
            return weights
        loader = self._setup.loader

        def of_client(weights: Params, client: int) -> tuple[Arrays, int]:
            rows = loader.all_rows(loader.clients[client], Job(client))
            return self._moved(weights, rows, max(loader.batch_size, 2), 0)

        totals, batches = dict.fromkeys(self._names, np.zeros(())), 0
        clients = filter(loader.clients.size, range(len(loader.clients)))
        for sums, count in self._engine.scoring.map(of_client, weights, clients):
            totals, batches = {name: totals[name] + sums[name] for name in totals}, batches + count
        if not batches:
            return weights
        means = {name: totals[name] / batches / self._momenta[name] for name in totals}
        typed = {name: np.asarray(mean, np.float32) for name, mean in means.items()}
        return {**weights, **self._engine.to_device(typed)}

    def _moved(self, weights: Params, rows: Tree, size: int, start: int) -> tuple[Arrays, int]:
        """The sum of where the batches move the statistics from `start`, and their number."""
        model, library = self._setup.spec.model, runtime.of(self._setup.backend)
        key, found = xp.random.as_key(rng.key(0, "static batch norm")), []

        def passes(whole: Params) -> None:
            starts = {
                name: xp.zeros_like(whole[name]) for name in self._setup.spec.roles.statistics
            }
            starts |= {name: starts[name] + start for name in self._names}

            def note(number: Tensor, batch: Tree, nothing: Tensor) -> Tensor:
                x, _, mask = batch
                if mask.shape[0] > 1:  # One row has no variance.
                    found.append(
                        model.forward(whole | starts, x, xp.random.step_key(key, number))[1]
                    )
                return nothing

            x, y = library.placed(rows)
            model.fold_batches(note, xp.zeros([]), (x, y, full_mask(y)), size)

        self._engine.scoring.call(passes, weights)
        found = library.to_host(found)
        sums = {name: np.array([one[name] for one in found], float).sum(0) for name in self._names}
        return sums, len(found)

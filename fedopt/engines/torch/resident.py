"""Clients' training rows on a GPU. They go there once, as far as there is room."""

import threading
from collections.abc import Sequence

import numpy as np

from fedopt import nest
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.runtime import placed
from fedopt.rounds.messages import JobData
from fedopt.rounds.rows import Picked, joined, row_of
from fedopt.xp.torch import device, torch


class ResidentRows:
    """Only rows that need no preprocessing are the same in each round."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._most_bytes = most_bytes
        self._pools: dict[tuple[str, int], Tree] = {}
        self._bytes: dict[str, int] = {}
        self._lock = threading.Lock()

    def _pool(self, work: JobData) -> Tree | None:
        parts, place = nest.leaves(work.x), str(device())
        if not (self._most_bytes and all(isinstance(part, Picked) for part in parts)):
            return None
        with self._lock:
            if (name := (place, int(work.client))) not in self._pools:
                needed = self._bytes.get(place, 0) + sum(part.pool.nbytes for part in parts)
                if needed > self._most_bytes:
                    return None
                self._pools[name] = placed(nest.map_leaves(lambda part: part.pool, work.x))
                self._bytes[place] = needed
            return self._pools[name]

    def inputs(self, works: Sequence[JobData], places: np.ndarray | None = None) -> Tree:
        """The works' inputs end to end on this thread's device, or those at these places."""
        pools = list(map(self._pool, works))
        if any(pool is None for pool in pools):
            rows = placed(joined([work.x for work in works]))
            return rows if places is None else row_of(rows, placed(places))
        picks = [nest.leaves(work.x)[0] for work in works]
        starts = np.cumsum([0, *(len(pick.pool) for pick in picks[:-1])])
        order = np.concatenate([pick.order + at for pick, at in zip(picks, starts, strict=True)])
        order = placed(order if places is None else order[places])
        return row_of(nest.map_leaves(_end_to_end, *pools), order)


def _end_to_end(*parts: Tensor) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]

"""What happened in a round, and the columns `train/*` that say so."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedopt.algorithms.base import Traffic
from fedopt.engines.base import dealt
from fedopt.errors import FlagError
from fedopt.protocols.cohorts import Behaviour
from fedopt.records.metrics import Row
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Summary
from fedopt.rounds.scoring import Scorer


def traffic_of(summaries: Sequence[Summary]) -> list[Traffic]:
    """That of one client of each group, from a summary of each of a round's exchanges."""
    by_exchange = np.array([summary.traffic.reshape(-1, 3) for summary in summaries])
    totals = by_exchange.sum(0)
    totals[:, 0] = by_exchange[0, :, 0]  # The weights travel only once.
    return [Traffic(*group) for group in totals.tolist()]


def _columns_of(steps: Sequence[Summary]) -> Row:
    """Over several steps of the server, counts add up and other columns are averaged."""
    columns = {name: sum(step.counts[name].item() for step in steps) for name in steps[0].counts}
    for name in steps[0].columns:
        values = [step.columns[name].item() for step in steps]
        columns[name] = values[0] if len(values) == 1 else sum(values) / len(values)
    return columns


@dataclass
class Tally:
    started: list[int] = field(default_factory=list)
    """The clients that were sent the model, once for each time."""
    replied: list[Job] = field(default_factory=list)
    polled: set[int] = field(default_factory=set)
    """Those that were asked for their loss."""
    dropouts: int = 0
    between_peers: int | None = None
    """The bytes that clients sent each other, where there is no server."""
    summaries: dict[int, list[Summary]] = field(
        default_factory=lambda: collections.defaultdict(list)
    )
    """Of the server's steps, by exchange."""
    logged: Row = field(default_factory=dict)

    @property
    def is_finite(self) -> bool:
        return all(step.is_finite for steps in self.summaries.values() for step in steps)

    def row(self, scorer: Scorer, behaviour: Behaviour) -> Row:
        row: Row = {}
        for steps in self.summaries.values():
            row |= _columns_of(steps)
        if self.is_finite and not math.isfinite(row.get("train/update_norm", 0)):
            del row["train/update_norm"]
        last = self.summaries[max(self.summaries)]
        sums = sum((step.metrics for step in last[1:]), last[0].metrics)
        row |= {f"train/{name}": value for name, value in scorer.read(sums).items()}
        row |= self._clients(last, behaviour) | self._bytes()
        if taken := row.keys() & self.logged:
            raise FlagError("protocol", f"logs {min(taken)}, which is taken. Rename it.")
        return row | self.logged

    def turns(self, scorer: Scorer) -> list[tuple[int, Row]]:
        """Each client that replied, with its figures. One that was dropped has none."""
        steps = self.summaries[max(self.summaries)]
        found: dict[int, list[Row]] = collections.defaultdict(list)
        for turns in (step.turns for step in steps):
            for i, client in enumerate(turns["client"].tolist()):
                metrics = scorer.read(turns["metrics"][i])
                row = {name: metrics[name] for name in ("num_examples", "loss")}
                row["update_norm"] = turns["update_norm"][i].item()
                counters = {n: v[i].item() for n, v in sorted(dict(turns["counters"]).items())}
                found[client].append(row | counters)
        names = ("num_examples", "loss", "update_norm", *sorted(dict(steps[0].turns["counters"])))
        clients = sorted(job.client for job in self.replied)
        return [
            (c, found[c].pop(0) if found[c] else dict.fromkeys(names, math.nan)) for c in clients
        ]

    def _clients(self, steps: Sequence[Summary], behaviour: Behaviour) -> Row:
        corrupted = sum(job.is_corrupted for job in self.replied)
        row: Row = {"train/num_clients": len(self.replied)}
        row["train/dropped_clients"] = len(self.replied) - sum(int(s.clients) for s in steps)
        if corrupted:
            used = sum(int(step.corrupted) for step in steps)
            row["train/dropped_corrupted_clients"] = corrupted - used
        if behaviour.corrupted_fraction:
            row["train/corrupted_clients"] = corrupted
        if behaviour.dropout_probability:
            row["train/dropouts"] = self.dropouts
        if behaviour.straggler_probability:
            row["train/stragglers"] = sum(job.progress is not None for job in self.replied)
        return row

    def _bytes(self) -> Row:
        down = up = self.between_peers
        if down is None or up is None:
            groups = traffic_of([steps[0] for steps in self.summaries.values()])
            polled = self.polled.difference(self.started)
            down = sum(dealt(groups, client).weights for client in (*self.started, *polled))
            down += sum(dealt(groups, client).message for client in self.started)
            up = sum(dealt(groups, job.client).reply for job in self.replied)
        return {"train/bytes_down": down, "train/bytes_up": up}

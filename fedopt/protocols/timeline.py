"""The order in which asynchronous clients start and finish. It knows nothing of the model."""

import collections
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedopt.errors import FlagError


class Flight(NamedTuple):
    """A client at work. Flights sort by when they end, and in a tie by when they began."""

    ends: float
    number: int
    client: int
    round_num: int
    """In which it began, from the model that the round before had left."""
    turn: int
    """How often this client had begun in that round already."""
    reports: bool
    """False for a dropout, which takes its time and then sends nothing."""


_FLIGHT = np.dtype({"names": Flight._fields, "formats": ["f8", "i8", "i8", "i8", "i8", "?"]})


class Moment(NamedTuple):
    """Where things stand just after a server step."""

    round_num: int = 0
    seconds: float = 0.0
    started: int = 0
    taken: int = 0
    """How many clients the selection has named, with those that were busy."""
    flights: tuple[Flight, ...] = ()
    """A heap."""

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """By name, for a checkpoint."""
        yield "population/selected", np.array([self.started, self.taken], np.int64)
        yield "population/flights", np.array(list(self.flights), _FLIGHT)

    @classmethod
    def restored(
        cls, read: Callable[[str], np.ndarray], round_num: int, seconds: float
    ) -> "Moment":
        started, taken = read("population/selected").tolist()
        flights = tuple(map(Flight._make, read("population/flights").tolist()))
        return cls(round_num, seconds, started, taken, flights)


class ServerStep(NamedTuple):
    arrivals: list[Flight]
    """The buffer, in the order of arrival."""
    dropouts: int
    starts: list[int]
    """The clients that began during it, less those that will drop out."""
    after: Moment


@dataclass(frozen=True)
class Timeline:
    concurrency: int
    buffer: int
    order: Callable[[int, int], Iterable[int]]
    """The selection's, given the round and `Moment.taken`."""
    work: Callable[[int, int, int], tuple[float, bool] | None]
    """Given the round, client and turn: its seconds and whether it reports. None without rows."""

    def step(self, before: Moment) -> ServerStep:
        now, flights = before.seconds, _Flights(self, before)
        arrivals: list[Flight] = []
        dropouts = 0
        while len(arrivals) < self.buffer:
            # Replacements start once all that end at this instant are in.
            if not flights.heap or flights.heap[0].ends > now:
                flights.fill(now)
            flight = flights.land()
            now = flight.ends
            if flight.reports:
                arrivals.append(flight)
            else:
                dropouts += 1
        after = Moment(flights.round_num, now, flights.started, flights.taken, tuple(flights.heap))
        return ServerStep(arrivals, dropouts, flights.starts, after)


class _Flights:
    """The clients at work, in the course of one step."""

    def __init__(self, timeline: Timeline, before: Moment) -> None:
        self._timeline, self.round_num = timeline, before.round_num + 1
        self.heap, self.started, self.taken = list(before.flights), before.started, before.taken
        self.starts: list[int] = []
        self._busy = {flight.client for flight in self.heap}
        self._turns: collections.Counter[int] = collections.Counter()
        self._waiting: Iterator[int] = iter(())

    def land(self) -> Flight:
        if not self.heap:
            raise FlagError("selection", f"names no client with rows in round {self.round_num}.")
        flight = heapq.heappop(self.heap)
        self._busy.remove(flight.client)
        return flight

    def fill(self, now: float) -> None:
        """Goes on down the selection's order, and at its end goes through it once more."""
        self._start_some(now)
        if len(self.heap) < self._timeline.concurrency:
            self._waiting = iter(self._timeline.order(self.round_num, self.taken))
            self._start_some(now)

    def _start_some(self, now: float) -> None:
        while len(self.heap) < self._timeline.concurrency:
            if (client := next(self._waiting, None)) is None:
                return
            self.taken += 1
            if client not in self._busy:
                self._start(client, now)

    def _start(self, client: int, now: float) -> None:
        turn = self._turns[client]
        if (work := self._timeline.work(self.round_num, client, turn)) is None:
            return
        seconds, reports = work
        flight = Flight(now + seconds, self.started, client, self.round_num, turn, reports)
        heapq.heappush(self.heap, flight)
        self._busy.add(client)
        self._turns[client] += 1
        self.started += 1
        if reports:
            self.starts.append(client)

"""Cuts a cohort into blocks, and works through them on threads in a fixed order.

The plan depends on the clients' sizes alone, so rounding never depends on threads or timing.
"""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import TypeVar

from fedopt.rounds.loader import Job

Item = TypeVar("Item")
Value = TypeVar("Value")

_FEWEST_BLOCKS = 16
_MOST_RECORDS = 1024
_MOST_RECORDS_OF_SMALL_MODELS = 4096
_TALLEST_STACK = 128


def plan(
    jobs: Sequence[Job],
    size_of: Callable[[Job], int],
    fewest_records: int = 0,
    most_clients: float = math.inf,
) -> list[list[Job]]:
    """Small clients share a call. Largest first, in blocks that shrink, so no core waits long."""
    sized = sorted(((size_of(job), job) for job in jobs), key=lambda pair: -pair[0])
    remaining = sum(size for size, _ in sized)
    share = min(remaining / _FEWEST_BLOCKS, _MOST_RECORDS)
    capacity = max(share, min(fewest_records, _MOST_RECORDS_OF_SMALL_MODELS))
    blocks: list[list[Job]] = []
    room = 0.0
    for size, job in sized:
        if size > room or len(blocks[-1]) >= most_clients:
            blocks.append([])
            room = min(capacity, max(remaining / 4, capacity / 4))
        blocks[-1].append(job)
        room, remaining = room - size, remaining - size
    return blocks


def plan_stacks(
    jobs: Sequence[Job], size_of: Callable[[Job], int], most: int, any_height: bool = False
) -> list[list[Job]]:
    """Clients of like size together. XLA compiles each height anew, so it gets powers of two."""
    waiting, stacks = sorted(jobs, key=size_of, reverse=True), []
    while waiting:
        limit = min(max(most, 1), _TALLEST_STACK, len(waiting))
        height = limit if any_height else 2 ** (limit.bit_length() - 1)
        stacks.append(waiting[:height])
        del waiting[:height]
    return stacks


def map_in_order(
    pool: Executor, function: Callable[[Item], Value], items: Iterable[Item], ahead: int
) -> Iterator[Value]:
    """Like `Executor.map`, with at most `ahead` results waiting, so that memory stays level."""
    pending: collections.deque[Future[Value]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def fold_pairwise(merge: Callable[[Value, Value], Value], values: Iterable[Value]) -> Value:
    """Merges in a balanced tree, so that partials that grow are not copied again for each block."""
    stack: list[Value] = []
    for number, value in enumerate(values, 1):
        stack.append(value)
        while number % 2 == 0:
            stack[-2:] = [merge(*stack[-2:])]
            number //= 2
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0]

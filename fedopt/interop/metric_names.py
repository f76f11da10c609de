from collections.abc import Sequence

from fedopt.errors import InputError
from fedopt.records.metrics import RESERVED_NAMES


def check_metric_names(names: Sequence[str]) -> None:
    every = [*RESERVED_NAMES, *names]
    if taken := next((name for name in every if every.count(name) > 1), None):
        raise InputError(f"Two metrics are named {taken}. Give yours another name.")

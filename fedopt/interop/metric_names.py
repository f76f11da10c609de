from collections.abc import Sequence

from fedopt.errors import InputError

_OURS = ("loss", "num_examples", "num_batches", "update_norm", "dropped_clients")


def check_metric_names(names: Sequence[str]) -> None:
    every = [*_OURS, *names]
    if taken := next((name for name in every if every.count(name) > 1), None):
        raise InputError(f"Two metrics are named {taken}. Give yours another name.")

"""How the final model's quality is spread over the test clients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedopt.metrics import direction


def spread_over(clients: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Statistics of each metric but the counts, with every client weighing the same."""
    spread: dict[str, float] = {}
    # A ratio of nothing is absent from its client's row.
    firsts = {name: value for client in reversed(clients) for name, value in client.items()}
    for name, first in firsts.items():
        if not isinstance(first, float) or name.startswith("num_"):
            continue
        values = np.array([client[name] for client in clients if name in client])
        worst = np.max if direction(name) == -1 else np.min
        with np.errstate(all="ignore"):
            p10, p90 = np.percentile(values, [10, 90])
            found = {"mean": values.mean(), "std": values.std(), "p10": p10, "p90": p90}
        found["worst"] = worst(values)
        spread |= {f"{name}_client_{statistic}": float(v) for statistic, v in found.items()}
    return spread

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedopt.data.clients import FederatedData, InMemoryClients, take
from fedopt.data.settings import DataSettings
from fedopt.errors import FedoptError, FlagError
from fedopt.models.mlp import MLP
from fedopt.tasks.base import Task, registry

_TEST_EXAMPLES = 360


def _read_table() -> np.ndarray:
    # Importing scikit-learn takes longer than training does, so read its file directly.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise FedoptError("The digits come with scikit-learn. Run: pip install scikit-learn")
    return np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")


@registry.register("digits")
class Digits(Task):
    """The 1,797 handwritten 8×8 digits in scikit-learn, a fifth of them for testing; an MLP."""

    defaults: ClassVar[Mapping[str, Any]] = {"partition": "dirichlet", "num_clients": 30}

    def load(self, source: DataSettings) -> FederatedData:
        if source.data_path is not None:
            raise FlagError("data_path", "is set, but --task=digits reads no file. Set --task too.")
        table = _read_table()
        pool = {"x": (table[:, :-1] / 16).astype(np.float32), "y": table[:, -1].astype(np.int32)}
        order = np.random.RandomState(0).permutation(len(table))
        test, train = (
            InMemoryClients({"all": take(pool, rows)}) for rows in np.split(order, [_TEST_EXAMPLES])
        )
        return FederatedData(train, test, has_natural_clients=False)

    def model(self, data: FederatedData) -> MLP:
        return MLP((64, 64, 10))

import hashlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData, FederatedData, Records
from fedopt.data.settings import DataSettings
from fedopt.errors import FlagError
from fedopt.models.mlp import MLP
from fedopt.settings import REQUIRED, setting
from fedopt.tasks.base import Task, registry

_FEATURES, _CLASSES = 60, 10
_FEWEST_EXAMPLES = 50
_DEVIATIONS = (np.arange(1, _FEATURES + 1) ** -0.6).astype(np.float32)
_LOG_SIZE = statistics.NormalDist(4, 2)


@registry.register("synthetic")
class Synthetic(Task):
    """FedProx's Synthetic(α, β) (Li et al., 2020), made when needed; logistic regression.

    A client has 50 + lognormal(4, 2) examples of 60 features and 10 classes, a tenth for testing.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"num_clients": 30}

    num_clients: int = setting(
        REQUIRED, "How many clients to make.", at_least=1, at_most=10**8, flag="num_clients"
    )
    alpha: float = setting(1.0, "Deviation of the means of clients' models.", at_least=0, below=1e6)
    beta: float = setting(1.0, "Deviation of the means of clients' inputs.", at_least=0, below=1e6)
    iid: bool = setting(False, "One model and one distribution of inputs for all clients.")
    max_examples: int = setting(
        50_000, "Most examples of one client.", at_least=10, at_most=10_000_000
    )

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        names = ("synthetic_alpha", "synthetic_beta") if flags.get("synthetic_iid") else ()
        return dict.fromkeys(names, "--synthetic_iid makes all clients alike. Drop one.")

    def load(self, source: DataSettings) -> FederatedData:
        if source.data_path is not None:
            raise FlagError("data_path", "is set, but --task=synthetic reads no file. Drop one.")
        seed = source.partition_seed
        train, test = (_Clients(self, seed, split) for split in ("train", "test"))
        # A sample too, as NumPy does not promise the same draws in every version.
        recipe = repr((self, seed, test[0]["x"].tolist()))
        return FederatedData(train, test, fingerprint=hashlib.sha256(recipe.encode()).hexdigest())

    def model(self, data: FederatedData) -> MLP:
        return MLP((_FEATURES, _CLASSES))


class _Numerals(Sequence[str]):
    """The numbers below `count`, padded so that they sort alike as text."""

    def __init__(self, count: int) -> None:
        self._numbers, self._width = range(count), len(str(count - 1))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in self._numbers[index]]
        return f"{self._numbers[index]:0{self._width}}"


class _Clients(ClientData):
    def __init__(self, task: Synthetic, seed: int, split: str) -> None:
        self.ids = _Numerals(task.num_clients)
        self._task, self._seed, self._split = task, seed, split

    def size(self, index: int) -> int:
        # A hash is several times quicker than making a generator for one draw.
        bits = int(rng.key(self._seed, "synthetic size", index)[0]) % 2**52
        drawn = int(math.exp(_LOG_SIZE.inv_cdf((bits + 0.5) / 2**52)))
        total = min(_FEWEST_EXAMPLES + drawn, self._task.max_examples)
        training = total * 9 // 10
        return training if self._split == "train" else total - training

    def __getitem__(self, index: int) -> Records:
        task, index = self._task, range(len(self))[index]
        draws = rng.generator(self._seed, "synthetic client", 0 if task.iid else index)
        model_mean, input_mean = (0, 0) if task.iid else draws.normal(0, [task.alpha, task.beta])
        model = draws.normal(model_mean, 1, (_FEATURES + 1, _CLASSES))
        centre = np.zeros(_FEATURES) if task.iid else draws.normal(input_mean, 1, _FEATURES)
        draws = rng.generator(self._seed, f"synthetic {self._split}", index)
        x = draws.standard_normal((self.size(index), _FEATURES), np.float32)
        x = x * _DEVIATIONS + centre.astype(np.float32)
        # einsum, unlike BLAS, starts no threads beside the engine's.
        logits = np.einsum("ij,jk->ik", x, model[:-1]) + model[-1]
        return {"x": x, "y": logits.argmax(1).astype(np.int32)}

"""The workloads, and the clients that every contender trains."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

Clients = list[tuple[np.ndarray, np.ndarray]]


class Workload(NamedTuple):
    cohort: int
    mean_rows: int
    batch_size: int
    learning_rate: float
    multiplications: int
    """In the plain forward pass of one row."""
    input_multiplications: int
    """Those of the first layer, whose inputs need no gradient."""

    def flops(self, rows: int) -> int:
        return 2 * rows * (3 * self.multiplications - self.input_multiplications)


_FIRST_CONV = 26 * 26 * 9 * 32
_CIFAR_CONV = 30 * 30 * 27 * 32
_RESNET_STEM = 12 * 12 * 49 * 3 * 64
WORKLOADS = {
    "logistic": Workload(100, 200, 20, 0.003, 784 * 62, 784 * 62),
    "2nn": Workload(50, 200, 20, 0.03, 784 * 200 + 200 * 200 + 200 * 62, 784 * 200),
    "cnn": Workload(
        10, 200, 20, 0.03, _FIRST_CONV + 24 * 24 * 288 * 64 + 9216 * 128 + 128 * 62, _FIRST_CONV
    ),
    "lstm": Workload(10, 20, 4, 1.0, 80 * ((8 + 3 * 256) * 1024 + 256 * 90), 0),
    "resnet": Workload(4, 60, 20, 0.01, _RESNET_STEM + 36 * 11_157_504 + 512 * 100, _RESNET_STEM),
    # pfl's recipe for CIFAR-10, in which all clients have as many rows.
    "cifar": Workload(
        50, 50, 10, 0.1, _CIFAR_CONV + 28 * 28 * 288 * 64 + 12544 * 128 + 1280, _CIFAR_CONV
    ),
    # For the time from launch to the first round, of fedopt, Keras and TFF.
    "digits": Workload(10, 48, 20, 0.1, 64 * 64 + 64 * 10, 64 * 64),
}
DATASET = "_dataset"
"""Such a workload trains on Fashion-MNIST, through a PyTorch `Dataset` that augments it."""
WORKLOADS |= {name + DATASET: WORKLOADS[name] for name in ("2nn", "cnn")}
_FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_clients(name: str) -> Clients:
    """From Debian's dataset-fashion-mnist, with the sizes of `random_clients`."""

    def values(file: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((_FASHION / file).read_bytes()), np.uint8, -1, header)

    x = values("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28).copy()
    y = values("train-labels-idx1-ubyte.gz", 8)
    edges = np.cumsum([len(labels) for _, labels in random_clients(name)])
    return list(zip(np.split(x, edges), np.split(y, edges), strict=True))[:-1]


def random_clients(name: str) -> Clients:
    """Random rows, without padding, for clients of log-normal sizes."""
    workload, draws = WORKLOADS[name], np.random.default_rng(0)
    shares = draws.lognormal(0, 0.5, workload.cohort)
    sizes = np.maximum(np.round(shares / shares.mean() * workload.mean_rows), 1).astype(int)
    if name == "lstm":
        texts = (draws.integers(1, 90, (size, 81), np.int32) for size in sizes)
        return [(text[:, :-1], text[:, 1:]) for text in texts]
    sizes = np.full_like(sizes, workload.mean_rows) if name == "cifar" else sizes
    others = {"resnet": ((24, 24, 3), 100), "cifar": ((32, 32, 3), 10)}
    image, classes = others.get(name, ((28, 28, 1), 62))
    return [
        (draws.random((size, *image), np.float32), draws.integers(0, classes, size, np.int32))
        for size in sizes
    ]


def real_clients(name: str, path: Path) -> Clients:
    """The first cohort of a run on FEMNIST or Shakespeare."""
    import fedopt
    from fedopt.population.selection import uniform_cohort

    task = fedopt.tasks.get("shakespeare_character" if name == "lstm" else "emnist_character")
    train = task.load(fedopt.data.DataSettings(str(path))).train
    cohort = uniform_cohort(len(train), WORKLOADS[name].cohort, seed=1, round_num=1)
    return [task.examples(train[index], None) for index in cohort]


def digits_clients() -> Clients:
    from fedopt.experiment.build.assembly import load_data
    from fedopt.flags.config import Config

    train = load_data(Config.from_flags({})).train
    return [(train[i]["x"], train[i]["y"]) for i in range(WORKLOADS["digits"].cohort)]


def save(path: Path, clients: Clients) -> None:
    x, y = zip(*clients, strict=True)
    np.savez(path, x=np.concatenate(x), y=np.concatenate(y), sizes=[len(rows) for rows in y])


def load(path: Path) -> Clients:
    with np.load(path) as arrays:
        edges = arrays["sizes"].cumsum()[:-1]
        return list(zip(np.split(arrays["x"], edges), np.split(arrays["y"], edges), strict=True))

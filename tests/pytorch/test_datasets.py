"""`from_torch`: clients, keyed augmentation, memory, and what makes data the same."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError
from fedopt.data import from_torch
from fedopt.errors import FedoptError
from fedopt.interop import TorchModel
from tests.support import assert_same_run, finish, start, task_of, timeless

torch = pytest.importorskip("torch")

from tests.pytorch import scripts  # noqa: E402

FILE = scripts.__file__
ROWS, TEST = scripts.rows(60, 0), scripts.rows(20, 1)


def run(data, **flags):
    return fedopt.run(data=data, **{"model": scripts.build, "total_rounds": 1} | flags)


def test_augmentation_repeats_on_any_threads_and_after_kills():
    draws = np.random.default_rng(0)
    np.savez("images.npz", x=draws.integers(0, 256, (400, 12, 12), np.uint8), y=np.arange(400) % 10)
    flags = {
        "data": f"{FILE}:augmented",
        "model": f"{FILE}:cnn",
        "train_step": f"{FILE}:fatal_step",
    }
    flags |= {
        "partition": "iid",
        "num_clients": 4,
        "total_rounds": 4,
        "rounds_per_checkpoint": 1,
        "log_clients": True,
    }
    one, two = (fedopt.run(**flags, threads=n, experiment_name=f"on{n}") for n in (1, 2))
    assert_same_run(one, two)
    line = ["run", "--experiment_name=killed", *(f"--{k}={v}" for k, v in flags.items())]
    assert finish(start(*line, env={"KILL_AT_STEP": "60"})).status == -signal.SIGKILL
    assert 0 < len(fedopt.Result("runs/results/killed").metrics) < 5
    resumed = fedopt.run(**flags, experiment_name="killed")
    assert_same_run(resumed, one)
    assert resumed.client_rounds.equals(one.client_rounds)
    assert_same_run(fedopt.run(**flags, debug=True, experiment_name="debugged"), one)


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.rand(4), index % 3


def test_each_epoch_round_client_and_seed_draws_anew():
    seen = []

    def step(module, batch):
        if module.training:
            seen.extend(batch[0][:, 0].tolist())
        return scripts.train_step(module, batch)

    flags = {"client_epochs_per_round": 2, "client_batch_size": 4, "total_rounds": 2, "debug": True}
    for seed in (0, 1):
        run(from_torch([Noise(), Noise()], Noise()), train_step=step, seed=seed, **flags)
    assert len(set(seen)) == len(seen) == 2 * 2 * 2 * 2 * 6


def peak_kilobytes(images):
    """Of the largest among the run and its loaders."""
    flags = ["--client_epochs_per_round=2", "--total_rounds=1", f"--experiment_name=n{images}"]
    pieces = [f"--data={FILE}:generated", f"--model={FILE}:strided"]
    process = start("run", *pieces, *flags, env={"IMAGES": str(images)}, stdout=None, stderr=None)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return usage.ru_maxrss


def test_memory_does_not_grow_with_a_clients_images():
    """These would take 1.2 GB. benchmarks/dataset_memory.py has ten times as many."""
    assert peak_kilobytes(2000) < 1.2 * peak_kilobytes(200)


def test_index_lists_equal_subsets():
    clients = {"x": [5, 1, 9, 30], "y": range(10, 25)}
    subsets = {name: torch.utils.data.Subset(ROWS, part) for name, part in clients.items()}
    assert_same_run(run(from_torch(ROWS, TEST, clients=clients)), run(from_torch(subsets, TEST)))


@pytest.mark.parametrize("labels", [None, ROWS.tensors[1], [f"c{y}" for y in ROWS.tensors[1]]])
def test_a_partition_deals_the_items_by_their_classes(labels):
    classes = []

    def step(module, batch):
        if module.training:
            classes.append(batch[1].tolist())
        return scripts.train_step(module, batch)

    flags = {
        "partition": "shards",
        "partition_shards_per_client": 1,
        "num_clients": 3,
        "debug": True,
    }
    run(from_torch(ROWS, TEST, labels=labels), train_step=step, **flags)
    in_order = sorted(ROWS.tensors[1].tolist())
    assert sorted(map(sorted, classes)) == [in_order[i : i + 20] for i in (0, 20, 40)]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from ROWS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": Stream()}, "`train` is an IterableDataset"),
        ({"train": [ROWS, Stream()]}, "client '1' is an IterableDataset"),
        ({"train": [Stream(), ROWS]}, "client '0' is an IterableDataset"),
        ({"test": torch.utils.data.DataLoader(TEST)}, "`test` is a DataLoader"),
        ({"train": [torch.utils.data.DataLoader(TEST)]}, "is a DataLoader"),
        ({"clients": [[0, 1], [2, 60]]}, "index 60, but `train` has 60 items"),
        ({"clients": [[0, -1]]}, "index -1"),
        ({"clients": {"a": [0, 1], "b": [1, 2]}}, "Index 1 is given to both 'a' and 'b'"),
        ({"clients": [[3, 3]]}, "index 3 twice"),
        ({"clients": [[0], []]}, "Client '1' is empty"),
        ({"clients": [[True, False]]}, "list of indices"),
        ({"train": {"a": ROWS, "b": scripts.rows(0, 0)}}, "client 'b' is empty"),
        ({"train": [ROWS], "clients": [[0]]}, "single `train`"),
        ({"labels": [0, 1]}, r"shape \(2,\), for 60 items"),
        ({"test": None}, "`test` must be a Dataset"),
        ({"train": [[(torch.ones(n), 0) for n in (4, 5, 6)]]}, "collate_fn"),
        ({"train": [[(torch.ones(4), 0, 1)] * 3]}, "--train_step"),
        ({"train": [[(torch.ones(4), 0.5)] * 3]}, "--loss"),
    ],
)
def test_bad_data_gets_one_message_and_nothing_is_written(arguments, message):
    with pytest.raises(InputError, match=message):
        run(from_torch(**{"train": ROWS, "test": TEST} | arguments))
    assert not list(Path().iterdir())


class Flaky(torch.utils.data.Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        if index == 7 and Path("offline").exists():
            raise OSError("the disk is gone")
        return ROWS[index]


def test_an_item_that_raises_leaves_a_run_that_resumes():
    def unplug(row):
        if row["round_num"] == 2:
            Path("offline").touch()

    data, flags = from_torch([Flaky()], TEST), {"total_rounds": 4, "experiment_name": "flaky"}
    with pytest.raises(FedoptError, match="Item 7 of `train` of client '0' raises OSError: the d"):
        run(data, on_round=unplug, **flags)
    assert fedopt.Result("runs/results/flaky").status == "failed"
    Path("offline").unlink()
    rounds = []
    resumed = run(data, on_round=lambda row: rounds.append(row["round_num"]), **flags)
    assert rounds == [3, 4]
    assert_same_run(resumed, run(data, total_rounds=4))


class Files(torch.utils.data.Dataset):
    """Names its files only as it reads them."""

    def __init__(self, folder, scale=1):
        self.folder, self.scale = folder, scale

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return torch.from_numpy(np.load(f"{self.folder}/{index}.npy")) * self.scale, index % 3


def test_other_data_is_another_run_though_one_item_differs():
    Path("items").mkdir()
    for index in range(200):
        np.save(f"items/{index}.npy", np.full(4, index / 200, np.float32))
    changed = scripts.rows(60, 0)
    changed.tensors[0][7, 0] += 1

    def name(train, **given):
        return run(from_torch(train, TEST, **given), total_rounds=1).name

    assert name([ROWS]) == name([scripts.rows(60, 0)])
    names = [name([ROWS]), name([changed]), name(ROWS, clients=[range(59)])]
    names += [name([Files("items")]), name([Files("items", 2)])]
    assert name([Files("items")]) == names[3]
    np.save("items/1.npy", np.ones(4, np.float32))
    assert len({*names, name([Files("items")])}) == 6


@pytest.mark.parametrize(
    "flags",
    [
        {"aggregator": "median", "corrupted_fraction": 0.3, "corruption": "flip_labels"},
        {"protocol": "fedbuff", "client_speeds": "lognormal", "clients_per_round": 2},
        {"clip_norm": 1.0, "dp_noise_multiplier": 0.5, "dp_seed": 1, "clients_per_round": 2},
        {"personal_weights": ":head"},
        {"validation_fraction": 0.2, "metrics": "macro_f1"},
        {"client_steps_per_round": 5, "max_elements_per_client": 8},
    ],
    ids=str,
)
def test_a_dataset_gives_what_the_same_rows_give_as_arrays(flags):
    def records(sites):
        pairs = {name: dataset.tensors for name, dataset in sites.items()}
        return {name: {"x": x.numpy(), "y": y.numpy()} for name, (x, y) in pairs.items()}

    train, test = scripts.sites(), scripts.sites(first_seed=100)
    model = TorchModel(scripts.build, "cross_entropy", ["accuracy"])
    flags = flags | {"total_rounds": 2, "client_batch_size": 4}
    task = task_of(records(train), records(test), model, shuffles=True)
    found, expected = run(from_torch(train, test), **flags), fedopt.run(task=task, **flags)
    columns = [name for name in timeless(expected.metrics) if not name.endswith("/num_batches")]
    np.testing.assert_allclose(found.metrics[columns], expected.metrics[columns], atol=1e-5)


def test_a_random_split_is_the_same_for_every_run():
    def data():
        *clients, test = torch.utils.data.random_split(ROWS, [20, 20, 20])
        return from_torch(clients, test)

    first = run(data)
    torch.manual_seed(99)
    assert_same_run(run(data, root_output_dir="again"), first)

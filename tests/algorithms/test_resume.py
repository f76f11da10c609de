import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import fedopt
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.rounds import state_store as memory_module
from fedopt.rounds.state_store import ClientStateStore
from tests.algorithms.papers import CLIENTS, FLAGS, population
from tests.support import timeless, toy_task

_UNRELIABLE = {"dropout_probability": 0.2, "straggler_probability": 0.5, "corrupted_fraction": 0.2}
_WRAPPERS = {"clip_norm": 0.3, "clip_quantile": 0.5, "compression": "quantize"}
_WITH_SERVER_OPTIMIZER = ("fedavg", "fedprox", "fedsgd", "fednova", "scaffold", "mime", "mimelite")
METHODS = [
    *({"algorithm": name, "server_sgd_momentum": 0.9} for name in _WITH_SERVER_OPTIMIZER),
    *({"aggregator": name} for name in fedopt.aggregators.names()),
    {"algorithm": "scaffold", "max_client_state_mb": 0, **_UNRELIABLE, **_WRAPPERS},
    {"dp_noise_multiplier": 1, "clients_per_round": 2, **_WRAPPERS},
]


class Kill(Observer):
    """Keeps the files as a kill would leave them: a round past the last checkpoint."""

    def finished_round(self, row):
        if row["round_num"] == 3:
            shutil.copytree("whole", "killed")


class Count(Observer):
    def started(self, config, data, rows):
        self.rows = len(rows)


@pytest.mark.parametrize("method", METHODS, ids=lambda flags: "-".join(map(str, flags.values())))
def test_a_killed_run_resumes_exactly(method, backend):
    flags = FLAGS | {
        "backend": backend,
        "task": toy_task(CLIENTS),
        "clients_per_round": 5,
        "rounds_per_checkpoint": 2,
    }
    flags |= {"server_learning_rate": 0.1} | method
    if "algorithm" in method:
        flags["clients_per_round"] = 3
    if method.get("aggregator") == "fltrust":
        flags["server_examples"] = 5
    if method.get("aggregator") == "bulyan":
        flags |= {"task": toy_task(population([1, 4, 7, 3, 10, 2, 5])), "clients_per_round": 7}
    whole = execute(Config.from_flags(flags | {"root_output_dir": "whole"}), Kill())
    resumed = execute(Config.from_flags(flags | {"root_output_dir": "killed"}), count := Count())
    assert (whole.status, count.rows) == ("done", 3)
    assert_frame_equal(timeless(resumed.metrics), timeless(whole.metrics), check_exact=True)
    assert np.array_equal(resumed.params["w"], whole.params["w"])


def test_a_killed_run_that_is_past_its_stop_stays_where_it_is():
    flags = FLAGS | {"task": toy_task(CLIENTS), "rounds_per_checkpoint": 2}
    execute(Config.from_flags(flags | {"root_output_dir": "whole"}), Kill())
    result = execute(Config.from_flags(flags | {"root_output_dir": "killed"}), stop_after=1)
    assert (result.status, result.round_num, result.reason) == (
        "stopped",
        2,
        "stopped after round 2",
    )


def test_an_edited_object_does_not_get_its_old_run_back():
    flags = FLAGS | {"task": toy_task(CLIENTS), "total_rounds": 0}

    class Mine(fedopt.algorithms.FedAvg):
        def gradient(self, client, params, batch):
            return batch.gradient(params)

    (name,) = {fedopt.run(**flags, algorithm=Mine()).name for _ in range(2)}

    class Mine(fedopt.algorithms.FedAvg):
        def gradient(self, client, params, batch):
            return batch.gradient(client.params)

    assert fedopt.run(**flags, algorithm=Mine()).name != name


def _memory(value):
    return {"a": (np.full((2, 3), value, np.float32), np.int64(value)), "b": np.bool_(value % 2)}


def _value(memory):
    matrix, number = memory["a"]
    assert (matrix == number).all() and matrix.shape == (2, 3) and memory["b"] == number % 2
    return int(number)


@given(st.lists(st.lists(st.integers(0, 6), max_size=5), max_size=6), st.integers(0, 300))
def test_memory_is_the_same_wherever_it_is_kept(rounds, most_bytes):
    memory, expected = ClientStateStore(_memory(0), most_bytes), {}
    for number, cohort in enumerate(rounds, 1):
        for client in cohort:
            expected[client] = 10 * number + client
            memory.stage(client, _memory(expected[client]))
        memory.commit()
    memory.stage(0, _memory(999))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_module, "_CHUNK_BYTES", 100)
        saved = dict(memory.arrays())
    restored = ClientStateStore(_memory(0), most_bytes)
    restored.restore(saved.__getitem__)
    assert _value(memory.get(0)) == 999
    assert [_value(restored.get(c)) for c in range(7)] == [expected.get(c, 0) for c in range(7)]
    memory.close()
    restored.close()


def test_memory_spills_only_what_does_not_fit_and_reuses_its_file(tmp_path):
    memory = ClientStateStore({"c": np.zeros(250, np.float32)}, 10_000, tmp_path)
    for number in range(20):
        for client in range(30):
            memory.stage(client, {"c": np.full(250, number, np.float32)})
            memory.commit()
    assert 20_000 <= memory.bytes_on_disk <= 22_000
    assert list(tmp_path.iterdir()) == []
    memory.close()

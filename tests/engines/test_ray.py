import importlib.util
import socket
import sys
from pathlib import Path

import pytest

import fedopt
from fedopt import plugins, tasks
from fedopt.engines.ray import cluster as ray_cluster
from tests.support import ROOT, assert_same_run, needs, timeless, toy_task

pytest.importorskip("ray")

_PLUGIN = '''
import os, pathlib, signal
import fedopt
from fedopt.tasks.digits import Digits

HERE = pathlib.Path(__file__).parent


@fedopt.tasks.register("mortal_digits")
class MortalDigits(Digits):
    """Notes the nodes that train, and kills a worker in a round once both nodes have."""

    def examples(self, records, rng):
        import ray, traceback

        if any(frame.name == "train_block" for frame in traceback.extract_stack()):
            if ray.is_initialized():
                (HERE / f"node_{ray.get_runtime_context().get_node_id()}").touch()
                if len(list(HERE.glob("node_*"))) == 2 and not (HERE / "killed").exists():
                    (HERE / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
        return super().examples(records, rng)
'''


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ray_cluster.on_loopback():
        from ray.cluster_utils import Cluster

        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        # Lest a user's own `ray.init()` find this cluster.
        patch.setattr("ray._private.utils.write_ray_address", lambda *_, **__: None)
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(resources=dict(ray_cluster.NO_TPUS), include_dashboard=False)
            assert cluster.address.startswith("127.0.0.1:")
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield
        finally:
            cluster.shutdown()


@pytest.fixture
def mortal_digits(monkeypatch):
    registry = tasks.base.registry
    monkeypatch.setattr(registry, "_classes", {name: registry[name] for name in registry})
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mortal.py").write_text(_PLUGIN)
    return {"plugin": "mortal.py", "task": "mortal_digits"}


def test_two_nodes_give_the_local_csv_though_a_worker_is_killed(
    two_nodes, mortal_digits, monkeypatch, caplog
):
    from fedopt.engines.ray.workers import Team

    def train_once_all_are_ready(team, *arguments, train=Team.train):
        while team._calls:
            team._next_result()
        return train(team, *arguments)

    monkeypatch.setattr(Team, "train", train_once_all_are_ready)
    # SCAFFOLD has clients' memories travel both ways.
    flags = {**mortal_digits, "algorithm": "scaffold", "total_rounds": 6}
    # Enough work for several blocks.
    flags |= {"clients_per_round": 25, "client_epochs_per_round": 3}
    spread = fedopt.run(**flags, executor="ray")
    alone = fedopt.run(**flags, root_output_dir="alone")
    assert Path("killed").exists() and len(list(Path().glob("node_*"))) == 2
    assert caplog.text.count("A Ray worker was lost") == 1
    assert timeless(spread.metrics).to_csv() == timeless(alone.metrics).to_csv()


def test_a_component_that_workers_cannot_make_is_refused(two_nodes):
    task = toy_task({"a": ([[1.0]], [1.0])})
    with pytest.raises(fedopt.InputError, match="must be registered in a --plugin"):
        fedopt.run(task=task, total_rounds=1, executor="ray", workers=1)


def test_an_address_where_nothing_listens(cli, monkeypatch):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{ours.getsockname()[1]}")
        status, _, err = cli("run", "--executor=ray", "--total_rounds=1")
    assert status == 2 and "where nothing answers" in err and not Path("runs").exists()


def test_without_ray(cli, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    status, _, err = cli("run", "--executor=ray")
    assert status == 2 and "pip install 'fedopt[ray]'" in err


@needs("torch")
def test_a_pytorch_module_with_dropout_gives_the_local_csv(two_nodes):
    flags = {"task": "emnist_character", "use_synthetic_data": True, "total_rounds": 2}
    flags |= {"model": f"{ROOT}/experiments/models/cnn.py:build", "personal_weights": ":head"}
    spread = fedopt.run(**flags, executor="ray", workers=1)
    assert_same_run(spread, fedopt.run(**flags, root_output_dir="alone"))

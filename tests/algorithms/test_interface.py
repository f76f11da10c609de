"""What a plug-in can see and do, and the message that each of its usual mistakes gets."""

from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError, algorithms, tf, xp
from fedopt.algorithms import FedAvg, Reply
from tests.algorithms.rules import MODEL, TEST, TRAIN, as_vector, start
from tests.support import assert_same_run, needs, task_of

FLAGS = {"task": task_of(TRAIN, TEST, MODEL), "total_rounds": 2, "client_batch_size": 2}


def ending(change):
    class Mine(FedAvg):
        def end(self, client, local):
            return change(client, super().end(client, local))

    return Mine()


def test_a_client_knows_its_round_index_size_and_labels(backend):
    class Telling(FedAvg):
        uses_label_counts = True

        def end(self, client, local):
            told = {"round": client.round_num, "index": client.index, "size": client.size}
            told |= {"ones": client.label_counts[1], "draw": xp.random.uniform([], client.key)}
            return super().end(client, local)._replace(counters=told)

        def server_metrics(self, server, received):
            return {"server_round": server.round_num}

    rows = fedopt.run(
        **FLAGS, algorithm=Telling(), backend=backend, client_epochs_per_round=3
    ).metrics[1:]
    columns = ["train/round", "train/index", "train/size", "train/ones", "train/server_round"]
    assert rows[columns].to_numpy().tolist() == [[2, 1, 8, 3, 1], [4, 1, 8, 3, 2]]
    assert rows["train/draw"].nunique() == 2


@pytest.mark.parametrize("aggregator", ["mean", "median"])
def test_an_update_may_hold_only_some_weights(backend, aggregator):
    only_bias = ending(lambda _, reply: Reply({"output/bias": reply.update["output/bias"]}))
    flags = {"backend": backend, "aggregator": aggregator, "server_l2_strength": 0.1}
    result = fedopt.run(**FLAGS, algorithm=only_bias, **flags)
    assert np.flatnonzero(as_vector(result.params) != start()).tolist() == [28, 29, 30]
    assert result.metrics["train/bytes_up"][1] == 2 * 12


def test_a_memory_that_is_never_returned_is_refused(backend):
    class Forgetful(FedAvg):
        def init_memory(self, params):
            return params

    with pytest.raises(InputError, match="`end` that returns no `memory`"):
        fedopt.run(**FLAGS, algorithm=Forgetful(), backend=backend)


@needs("tensorflow")
def test_a_branch_on_a_tensor_is_told_what_to_use():
    branching = ending(lambda client, reply: reply if client.rows > 1 else Reply())
    with pytest.raises(TypeError, match=r"Use xp\.where, trees\.choose"):
        fedopt.run(**FLAGS, algorithm=branching)


class Looping(FedAvg):
    def step(self, client, local, batch):
        return xp.loop(2, lambda _, now: FedAvg().step(client, now, batch), local)


@pytest.mark.parametrize(
    ("algorithm", "problem"),
    [
        (
            ending(lambda _, r: Reply({n: xp.sum(u) for n, u in r.update.items()})),
            r"dense_1/bias in the shape \(\), not \(4,\)",
        ),
        (
            ending(lambda _, r: Reply({"other": r.update["output/bias"]})),
            "'other', which is no shared",
        ),
        (ending(lambda _, r: r.update), "returns dict, not a Reply"),
        (ending(lambda c, r: r._replace(memory={"m": c.rows})), "unlike that of init_memory"),
        (ending(lambda c, r: r._replace(counters={"loss": c.rows})), "train/loss is taken"),
        (ending(lambda c, r: r._replace(counters={"bytes_up": c.rows})), "train/bytes_up is taken"),
        (
            ending(lambda c, r: r._replace(counters={"f": c.loss(c.params)})),
            "must set uses_client_loss",
        ),
        (Looping(), "first calls batch.gradient inside a loop"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_message(algorithm, problem, backend):
    with pytest.raises(InputError, match=problem):
        fedopt.run(**FLAGS, algorithm=algorithm, backend=backend)
    assert not Path("runs").exists()


@pytest.mark.parametrize("source", ["NumPy", "framework"])
def test_a_draw_without_a_key_never_goes_unnoticed(source, backend, caplog):
    def draw():
        if source == "NumPy":
            return np.float32(np.random.rand())
        return (
            tf.random.normal([])
            if backend == "tensorflow"
            else fedopt.backend.import_torch().randn(())
        )

    algorithm = ending(lambda _, reply: reply._replace(counters={"noise": draw()}))
    flags = FLAGS | {"algorithm": algorithm, "backend": backend}
    if backend == "torch":
        assert_same_run(*(fedopt.run(**flags, threads=n, root_output_dir=str(n)) for n in (1, 2)))
    elif source == "framework":
        fedopt.run(**flags)
        assert caplog.text.count("which --seed cannot reach") == 1
    else:
        with pytest.raises(InputError, match=r"Draw with xp\.random"):
            fedopt.run(**flags)


@needs("torch")
def test_tensorflow_in_a_pytorch_run_points_to_xp():
    signs = ending(lambda _, r: Reply({name: tf.sign(u) for name, u in r.update.items()}))
    with pytest.raises(InputError, match=r"this run is on PyTorch\. Write it with fedopt\.xp"):
        fedopt.run(**FLAGS, algorithm=signs, backend="torch")


@needs("torch")
def test_a_change_in_place_is_refused_on_pytorch():
    class InPlace(fedopt.optimizers.ElementwiseOptimizer):
        def step(self, param, grad, slots, at):
            param -= at.lr * grad
            return param, slots

    with pytest.raises(InputError, match=r"changes state/weights/\S+ in place"):
        fedopt.run(**FLAGS, client_optimizer=InPlace(), client_learning_rate=0.1, backend="torch")


def test_a_plug_in_keeps_a_name_or_flag_that_a_newer_built_in_has(caplog):
    @algorithms.register("ditto")
    class Mine(FedAvg):
        pass

    @algorithms.register("finetune")
    class Tuned(FedAvg):
        epochs: int = fedopt.setting(1, "Its own.")

    assert type(algorithms.get("ditto")) is Mine and "hides the built-in one" in caplog.text
    result = fedopt.run(**FLAGS, algorithm="finetune", finetune_epochs=3)
    assert result.hparams["finetune_epochs"] == 3 and "test/loss_global" not in result.metrics
    assert "--finetune_epochs hides the built-in flag" in caplog.text


def test_a_plug_in_that_exits_does_not_pass_for_a_success(cli):
    Path("quits.py").write_text("import sys\nsys.exit(0)\n")
    status, _, err = cli("run", "--plugin=quits.py")
    assert status == 1 and "called sys.exit(0)" in err

import os
import sys
import textwrap
import traceback
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError, optimizers, plugins
from tests.support import ROOT, finish, start, toy_task

TASK = toy_task({"a": ([[1, 0], [1, 2], [0, 1]], [1, 2, 3]), "b": ([[2, 1]], [-1])})
HEAD = "from fedopt import optimizers, schedules, setting, tf\n"
ADAM = """
@optimizers.register("my_adam")
class MyAdam(optimizers.ElementwiseOptimizer):
    beta: float = setting(0.9, "Decay of m.", below=1)

    def slots(self, param):
        return tf.zeros_like(param), tf.zeros_like(param)

    def step(self, param, grad, slots, at):
        m = self.beta * slots[0] + (1 - self.beta) * grad
        v = 0.999 * slots[1] + (1 - 0.999) * tf.square(grad)
        lr = at.lr * (tf.sqrt(at.correction(0.999)) / at.correction(self.beta))
        return param - lr * m / (tf.sqrt(v) + 1e-7), (m, v)
"""


def plugin(source, name="mine.py"):
    Path(name).write_text(HEAD + textwrap.dedent(source))
    return name


def stepping(body):
    return plugin(f"""
        @optimizers.register("mine")
        class Mine(optimizers.ElementwiseOptimizer):
            def step(self, param, grad, slots, at):
                {body}
        """)


def on_both_sides(name, **arguments):
    chosen = {"optimizer": name, "learning_rate": 0.1}
    chosen |= {f"{name}_{argument}": value for argument, value in arguments.items()}
    flags = {f"{side}_{flag}": v for side in ("client", "server") for flag, v in chosen.items()}
    return {"task": TASK, "client_batch_size": 1, **flags}


def test_an_adam_of_ones_own_equals_ours_even_when_resumed():
    flags = on_both_sides("my_adam", beta=0.8) | {"plugin": plugin(ADAM)}
    fedopt.run(total_rounds=2, **flags)
    mine = fedopt.run(total_rounds=5, **flags)
    ours = fedopt.run(total_rounds=5, **on_both_sides("adam", beta_1=0.8))
    assert len(list(Path("runs/results").iterdir())) == 2
    np.testing.assert_array_equal(mine.params["w"], ours.params["w"])
    assert list(mine.metrics["eval/loss"]) == list(ours.metrics["eval/loss"])
    assert mine.hparams["server_my_adam_beta"] == 0.8
    assert not [name for name in ours.hparams if "my_adam" in name]


def test_the_example_trains():
    flags = on_both_sides("lion") | {"server_lr_schedule": "halving", "server_lr_every": 2}
    lion = ROOT / "experiments" / "plugins" / "lion.py"
    result = fedopt.run(plugin=lion, total_rounds=3, **flags)
    assert list(result.metrics["server_learning_rate"][1:]) == [0.1, 0.1, 0.05]
    # Lion moves each weight by exactly the rate.
    assert result.params["w"] == pytest.approx([0.25, 0.25])


def test_the_example_is_listed_without_tensorflow():
    arguments = ("list", "optimizers", "lion", f"--plugin={ROOT / 'experiments/plugins/lion.py'}")
    finished = finish(start(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert "--P_lion_beta_2=0.99" in finished.out
    assert "absl" in finished.err
    assert "tensorflow" not in finished.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--server_my_adam_beta=0.5"], "is set, but --server_optimizer is sgd"),
        (
            ["--server_optimizer=my_adam", "--server_learning_rate=1", "--server_my_adam_beta=2"],
            "--server_my_adam_beta must be below 1",
        ),
    ],
)
def test_its_flags_are_checked_like_ours(cli, flags, message):
    finished = cli("run", f"--plugin={plugin(ADAM)}", *flags)
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize("place", ["module", "client", "server", "schedule"])
def test_an_exception_arrives_as_it_was_raised(place):
    fail = "raise ZeroDivisionError('my own words')"
    flags = {f"{place}_optimizer": "mine", f"{place}_learning_rate": 1}
    if place == "module":
        file, flags = plugin(fail), {}
    elif place == "schedule":
        flags = {"client_lr_schedule": "mine"}
        file = plugin(f"""
            @schedules.register("mine")
            class Mine(schedules.Schedule):
                def __call__(self, round_index):
                    {fail}
            """)
    else:
        file = stepping(fail)
    with pytest.raises(ZeroDivisionError, match=r"^my own words$") as caught:
        fedopt.run(task=TASK, plugin=file, total_rounds=1, **flags)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (Path(frame.filename).name, frame.line) == (file, fail)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return param - grad", "Mine.step must return a pair"),
        ("return tf.reduce_sum(param), slots", r"shape \(2,\) into \(\)"),
        ("return param, grad", "lacks the method slots"),
    ],
)
def test_slips_in_a_step_are_named(body, message):
    plugins.load([stepping(body)])
    optimizer, params = optimizers.get("mine"), {"w": np.ones(2)}
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.update(params, optimizer.init(params), params, 0.1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@optimizers.register('a')\nclass A(optimizers.ElementwiseOptimizer): ...", "method step"),
        ("@optimizers.register('a')\nclass A(optimizers.Optimizer): ...", "init and update"),
        ("@schedules.register('a')\nclass A(schedules.Schedule): ...", "method __call__"),
        ("@schedules.register('a')\ndef a(r): ...", "derive from fedopt.schedules.Schedule"),
        ("@optimizers.register\nclass A: ...", 'as in register("my_name")'),
        (ADAM.replace("below=1", "flag='seed'"), "would define --seed, which is taken"),
        (ADAM + ADAM.replace("MyAdam", "Other"), "takes a name that MyAdam in"),
    ],
)
def test_a_faulty_plugin_is_refused(cli, source, message):
    finished = cli("run", f"--plugin={plugin(source)}")
    assert finished.status == 2
    assert message in finished.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.py", "not a file"), ("no_such.module", "nor a module"), ("./notes.txt", "ending in .py")],
)
def test_what_is_no_plugin(name, message):
    Path("notes.txt").touch()
    with pytest.raises(InputError, match=message):
        plugins.load([name])


def test_an_edit_counts_even_at_the_same_size_and_time(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for beta in (0.5, 0.6):
        file = plugin(ADAM.replace("0.9,", f"{beta},"))
        os.utime(file, (1e9, 1e9))
        plugins.load([file])
        assert optimizers.get("my_adam").beta == beta


def test_a_file_may_also_be_loaded_as_a_module():
    try:
        programs = plugins.load([plugin(ADAM, "loaded_twice.py"), "loaded_twice"])
    finally:
        sys.modules.pop("loaded_twice", None)
    assert {program.root.path.name for program in programs} == {"loaded_twice.py"}


def test_namesakes_in_two_folders_are_both_recorded():
    Path("other").mkdir()
    programs = plugins.load([plugin("a = 1"), plugin("a = 2", "other/mine.py")])
    assert len({program.root.path for program in programs}) == 2

"""The user's code that a run uses is part of its identity."""

import os
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError, algorithms, trees
from fedopt.flags.config import Config
from tests.support import FIXTURES, needs

SMALL = {"task": "synthetic", "num_clients": 3, "total_rounds": 2, "client_learning_rate": 0.01}
PLUGIN = """
from fedopt import algorithms, trees
from own_rules import factor

OTHER = 2.0

@algorithms.register("first")
class First(algorithms.FedAvg):
    def gradient(self, client, params, batch):
        return trees.scale(batch.gradient(params), factor())

@algorithms.register("second")
class Second(algorithms.FedAvg):
    def gradient(self, client, params, batch):
        return trees.scale(batch.gradient(params), OTHER)
"""
RULES = """
FACTOR = 1.0

def factor():
    return FACTOR

def unused():
    return 5
"""


@pytest.fixture(autouse=True)
def files(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write("mine.py", PLUGIN)
    write("own_rules.py", RULES)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    os.utime(name, (1e9, 1e9))  # So that cached bytecode would pass for current.


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    write(name, text.replace(old, new))


def names():
    chosen = ("first", "second", "fedavg")
    return {
        name: Config.from_flags({"plugin": "mine.py", "algorithm": name}).name for name in chosen
    }


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("own_rules.py", "1.0", "0.0", {"first"}),
        ("own_rules.py", "return FACTOR", "return -FACTOR", {"first"}),
        ("mine.py", "OTHER = 2.0", "OTHER = 3.0", {"second"}),
        ("mine.py", "params), OTHER", "params), -OTHER", {"second"}),
        ("mine.py", "OTHER = 2.0", "OTHER = 2.0\nprint()", {"first", "second"}),
        ("own_rules.py", "FACTOR = 1.0", "FACTOR = 1.0\nprint()", {"first", "second"}),
        ("own_rules.py", "return 5", "return 6", set()),
        (
            "own_rules.py",
            "    return FACTOR",
            '    """Why."""\n\n    return (FACTOR)  # So.',
            set(),
        ),
        ("mine.py", "OTHER = 2.0", "import math\nOTHER = 2.00", set()),
        ("mine.py", "OTHER = 2.0", "OTHER = 2.0\nif __name__ == '__main__':\n    print()", set()),
    ],
)
def test_an_edit_renames_just_the_runs_that_use_it(file, old, new, changed):
    before = names()
    edit(file, old, new)
    assert {name for name, run in names().items() if run != before[name]} == changed


@pytest.mark.parametrize(
    "reach",
    [
        "import own_parts.deep as deep\n    return deep.VALUE",
        "from own_parts import deep\n    return deep.VALUE",
        "from own_parts import VALUE\n    return VALUE",
        "import importlib\n    return importlib.import_module('own_parts.deep').VALUE",
        "import importlib\n    return importlib.import_module(f'own_parts.{FACTOR}').VALUE",
    ],
)
def test_every_kind_of_local_import_is_followed(reach):
    write("own_parts/__init__.py", "from .deep import *")
    write("own_parts/deep.py", "VALUE = 1.0")
    edit("own_rules.py", "return FACTOR", reach)
    before = names()["first"]
    edit("own_parts/deep.py", "1.0", "2.0")
    assert names()["first"] != before


def test_code_that_is_reached_by_a_computed_name_counts_whole():
    edit("own_rules.py", "return FACTOR", "return globals()['un' + 'used']()")
    before = names()["first"]
    edit("own_rules.py", "return 5", "return 6")
    assert names()["first"] != before


def test_an_import_from_a_folder_that_the_file_adds_is_followed():
    shutil.move("own_rules.py", Path("lib").mkdir() or "lib")
    write("mine.py", f"import sys\nsys.path.append({str(Path('lib').absolute())!r})\n{PLUGIN}")
    sys.modules.pop("own_rules", None)
    before = names()["first"]
    edit("lib/own_rules.py", "1.0", "0.0")
    assert names()["first"] != before


def test_the_same_command_gives_the_edited_codes_result():
    flags = SMALL | {"plugin": "mine.py", "algorithm": "first"}
    before = fedopt.run(**flags)
    # FedAvg's rate goes into the gradient's matmul, which rounds otherwise.
    fedavgs = fedopt.run(**SMALL).metrics["eval/loss"][2]
    assert before.metrics["eval/loss"][2] == pytest.approx(fedavgs, rel=1e-6)
    edit("own_rules.py", "1.0", "0.0")
    after = fedopt.run(**flags).metrics["eval/loss"]
    assert after[2] == after[0] != before.metrics["eval/loss"][2]
    edit("own_rules.py", "0.0", "1.0")
    assert fedopt.run(**flags).folder == before.folder


def test_two_projects_each_get_their_own_helper():
    write("other/mine.py", PLUGIN.replace("first", "third").replace("second", "fourth"))
    write("other/own_rules.py", RULES.replace("1.0", "0.0"))
    names()
    losses = fedopt.run(**SMALL, plugin="other/mine.py", algorithm="third").metrics["eval/loss"]
    assert losses[2] == losses[0]


def test_a_named_run_is_refused_and_restart_keeps_the_old_one(cli):
    command = ["run", *(f"--{name}={value}" for name, value in SMALL.items())]
    command += ["--plugin=mine.py", "--algorithm=first", "--experiment_name=a"]
    assert cli(*command).status == 0
    before = fedopt.Result("runs/results/a")
    rows, weights = before.metrics, before.params
    edit("own_rules.py", "1.0", "0.0")
    for refused in (cli(*command), cli("run", "--resume=runs/results/a")):
        assert refused.status == 2
        assert "--algorithm: its code has changed" in refused.err and "--restart" in refused.err
    assert cli(*command, "--restart", "--clients_per_round=9").status == 2
    assert not Path("runs/replaced").exists()

    assert cli(*command, "--restart").status == 0
    losses = fedopt.Result("runs/results/a").metrics["eval/loss"]
    assert losses[2] == losses[0]
    (old,) = map(fedopt.Result, Path("runs/replaced").glob("*/results/a"))
    assert old.metrics.equals(rows)
    np.testing.assert_equal(old.params, weights)


STRENGTH = {"value": 1.0}


class InANotebook(algorithms.FedAvg):
    def gradient(self, client, params, batch):
        return trees.scale(batch.gradient(params), STRENGTH["value"])


def test_an_object_is_known_by_the_variables_that_it_reads(monkeypatch):
    before = fedopt.run(**SMALL, algorithm=InANotebook())
    assert fedopt.run(**SMALL, algorithm=InANotebook()).folder == before.folder
    monkeypatch.setitem(STRENGTH, "value", 0.0)
    losses = fedopt.run(**SMALL, algorithm=InANotebook()).metrics["eval/loss"]
    assert losses[2] == losses[0] != before.metrics["eval/loss"][2]


@needs("torch")
def test_predict_refuses_a_model_whose_helper_has_changed():
    write("own_rules.py", "import torch\nACTIVATION = torch.nn.ReLU")
    write(
        "net.py",
        """
        import torch
        from own_rules import ACTIVATION

        def build(input_shape, num_outputs):
            layers = torch.nn.Linear(*input_shape, 4), torch.nn.Linear(4, num_outputs)
            return torch.nn.Sequential(layers[0], ACTIVATION(), layers[1])
        """,
    )
    tables = FIXTURES / "inputs" / "csv-per-client"
    flags = {"task": "tabular", "data_path": tables, "tabular_label_column": "outcome"}
    flags |= {"model": "net.py:build", "total_rounds": 1}
    before = fedopt.run(**flags)
    expected = before.predict(tables / "hospital_east.csv")
    edit("own_rules.py", "ReLU", "Tanh")
    with pytest.raises(InputError, match="The code of --model is not that"):
        before.predict(tables / "hospital_east.csv")
    assert before.export("weights.npz").exists()
    assert fedopt.run(**flags).metrics["eval/loss"][1] != before.metrics["eval/loss"][1]
    edit("own_rules.py", "Tanh", "ReLU  # As it was.")
    assert before.predict(tables / "hospital_east.csv").equals(expected)

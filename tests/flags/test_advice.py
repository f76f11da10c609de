"""A mistake ends in a message, and following the message leads somewhere."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedopt
from fedopt import InputError


@pytest.mark.parametrize("flag", ["--pretrained=some/model", "--lora_rank=4", "--adapter=head"])
def test_a_flag_of_other_tasks_names_them(cli, flag):
    finished = cli("run", flag)
    assert finished.status == 2
    assert "--task is digits. Drop it, or set --task to classification or text" in finished.err


@pytest.mark.parametrize("side", ["client", "server"])
def test_weight_decay_points_to_flags_that_work(side):
    with pytest.raises(InputError, match=f"--{side}_l2_strength.*--{side}_adamw_weight_decay"):
        fedopt.run(**{f"{side}_weight_decay": 0.1})
    fedopt.run(total_rounds=1, **{f"{side}_l2_strength": 0.1})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mu = setting(0.1, 'A.')", "Write `mu: float = "),
        ("mu: list = setting(0, 'A.')", "Use bool"),
    ],
)
def test_a_setting_needs_a_type_that_a_flag_can_have(cli, line, message):
    Path("mine.py").write_text(
        "from fedopt import algorithms\nfrom fedopt.settings import setting\n\n"
        f"@algorithms.register('mine')\nclass Mine(algorithms.FedAvg):\n    {line}\n"
    )
    finished = cli("run", "--plugin=mine.py", "--algorithm=mine")
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_task_file_never_changes_a_prediction(has_checksum):
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savez("data.npz", x=x, y=x[:, 0] > 0)
    flags = {"task": "classification", "data_path": "data.npz", "partition": "iid"}
    result = fedopt.run(total_rounds=1, num_clients=2, **flags)
    expected = fedopt.Result(result.folder).predict(x)
    (path,) = Path().rglob("task.json")
    content = json.loads(path.read_text())
    if has_checksum:
        content["task"]["scaling"]["mean"][0] += 5
    else:
        del content["checksum"], content["task"]["features"]
    path.write_text(json.dumps(content))
    if not has_checksum:
        with pytest.raises(InputError, match="is damaged, at 'features'"):
            fedopt.Result(result.folder).predict(x)
        path.unlink()
    assert fedopt.Result(result.folder).predict(x).equals(expected)

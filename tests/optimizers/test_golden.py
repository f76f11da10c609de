"""Every rule against the outputs of the implementation that it follows."""

import numpy as np
import pytest

from fedopt import optimizers, xp
from fedopt.optimizers.transforms import Transforms
from tests.optimizers.support import built_in, skipped_steps
from tests.support import golden

GOLDEN = golden("optimizers")


def cases(*kinds):
    chosen = [case for kind in kinds for case in GOLDEN[kind]]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["id"])


def tensors(values):
    return {name: xp.asarray(value, xp.float32) for name, value in values.items()}


@cases("cases", "transform_cases")
def test_steps(case, each_xp):
    optimizer = optimizers.get(case["optimizer"], **case["args"])
    optimizer = Transforms(**case.get("transforms", {})).around(optimizer)
    params = tensors(case["params"])
    state = optimizer.init(params)
    steps = zip(case["gradients"], case["learning_rates"], case["expected"], strict=True)
    for grads, lr, expected in steps:
        params, state = optimizer.update(tensors(grads), state, params, lr)
        for name, values in expected.items():
            np.testing.assert_allclose(params[name], values, **GOLDEN["tolerance"], err_msg=name)


def test_every_optimizer_has_cases():
    recorded = {case["optimizer"] for case in GOLDEN["cases"]}
    assert recorded | {"muon"} == set(built_in(optimizers))  # That has test_muon.py.


@cases("skip_noisy_cases")
def test_skip_noisy(case, each_xp):
    assert skipped_steps(case["gradient_norms"], each_xp) == case["skipped"]

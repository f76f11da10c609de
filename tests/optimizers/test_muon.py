"""Muon against PyTorch's, and optimizers that last from turn to turn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError, xp
from fedopt.optimizers.muon import orthogonalized
from tests.algorithms import rules
from tests.algorithms.rules import as_vector
from tests.algorithms.test_methods import run
from tests.support import assert_same_run, task_of


def test_five_iterations_do_not_reach_the_identity(each_xp):
    result = xp.to_numpy(orthogonalized(xp.asarray(np.diag(np.float32([3, 4])))))
    assert_allclose(result, np.diag([0.72288, 1.11920]), atol=2e-5)


@pytest.mark.parametrize("shape", [(6, 3), (3, 6)])
@pytest.mark.parametrize("name", ["hidden.weight", "hidden/kernel"])
def test_a_matrix_moves_as_with_pytorchs_muon(shape, name, each_xp):
    torch = pytest.importorskip("torch")
    start, *grads = np.random.default_rng(0).normal(size=(4, *shape)).astype(np.float32)
    laid_out = np.transpose if "kernel" in name else np.asarray
    ours, params = (
        fedopt.optimizers.get("muon", weight_decay=0.1),
        {name: xp.asarray(laid_out(start))},
    )
    param, state = torch.nn.Parameter(torch.tensor(start)), ours.init(params)
    theirs = torch.optim.Muon([param], lr=0.02, weight_decay=0.1)
    for grad in grads:
        params, state = ours.update(
            {name: xp.asarray(laid_out(grad))}, state, params, xp.asarray(0.02)
        )
        param.grad = torch.tensor(grad)
        theirs.step()
    moved, expected = laid_out(xp.to_numpy(params[name])) - start, param.detach().numpy() - start
    assert_allclose(moved, expected, atol=0.05 * abs(expected).max())  # Theirs is in bfloat16.


def _adamw(w, g, state, rate, beta_2=0.95, epsilon=1e-8, decay=0.0):
    m, v, t = state
    m, v, t = 0.9 * m + 0.1 * g, beta_2 * v + (1 - beta_2) * g**2, t + 1
    u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - beta_2**t)) + epsilon)
    return w - rate * (u + decay * w), (m, v, t)


def _gradient(w, x, y):
    """Adam would blow up the rounding in a difference that is really 0."""
    g = rules.gradient(w, x, y)
    return np.where(abs(g) < 1e-8, 0, g)


def test_in_a_run_only_hidden_matrices_are_orthogonalized(backend):
    def trained(v, client):
        m, state = 0, (0, 0, 0)
        for x, y in rules.batches(client):
            g = _gradient(v, x, y)
            others, state = _adamw(v, g, state, 3e-4, epsilon=1e-10)
            m = 0.95 * m + 0.05 * g[:12]
            ahead = (0.95 * m + 0.05 * g[:12]).reshape(3, 4)
            left, values, right = np.linalg.svd(ahead / (np.linalg.norm(ahead) + 1e-7), False)
            for _ in range(5):
                values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
            v = np.append(
                v[:12] - 0.02 * np.sqrt(4 / 3) * (left * values @ right).ravel(), others[12:]
            )
        return v

    w = rules.start()
    for _ in range(rules.ROUNDS):
        w = rules.SHARES @ [trained(w, i) for i in (0, 1)]
    result = run(client_optimizer="muon", client_learning_rate=0.02, backend=backend)
    assert_allclose(as_vector(result.params), w, atol=1e-5)


def test_muon_is_refused_where_it_would_be_adamw():
    with pytest.raises(InputError, match="would be adamw"):
        fedopt.run(task="synthetic", client_optimizer="muon", client_learning_rate=0.02)


DILOCO = {"preset": "diloco", "client_steps_per_round": 2, "client_learning_rate": 0.01}
EVEN = {
    name: {part: values[:2] for part, values in own.items()} for name, own in rules.TRAIN.items()
}


def _worker(w, client, state):
    for _ in range(2):
        g = _gradient(w, *rules.batches(client)[0])
        w, state = _adamw(w, g / max(np.linalg.norm(g), 1), state, 0.01, decay=0.1)
    return w, state


def test_diloco_equals_its_rule_and_resumes_exactly(backend):
    w, m, states = rules.start(), 0, [(0, 0, 0)] * 2
    for _ in range(rules.ROUNDS):
        models, states = zip(*(_worker(w, i, states[i]) for i in (0, 1)), strict=True)
        g = w - np.mean(models, 0)
        m = 0.9 * m + g
        w = w - 0.7 * (g + 0.9 * m)
    flags = DILOCO | {"task": task_of(EVEN, rules.TEST, rules.MODEL), "backend": backend}
    result = run(**flags)
    assert_allclose(as_vector(result.params), w, atol=1e-5)
    run(**flags, total_rounds=2, experiment_name="resumed")
    assert_same_run(run(**flags, experiment_name="resumed"), result)


@pytest.mark.parametrize("own", [False, True])
def test_one_worker_whose_optimizer_lasts_is_uninterrupted_adamw(own):
    flags = {
        "task": task_of({"a": EVEN["a"]}, rules.TEST, rules.MODEL),
        "client_optimizer": "adamw",
    }
    if own:
        torch = pytest.importorskip("torch")
        flags["client_optimizer"] = lambda parameters, lr: torch.optim.AdamW(parameters, lr)
    whole = as_vector(run(**flags, client_epochs_per_round=3, total_rounds=1).params)
    assert_allclose(
        as_vector(run(**flags, keep_client_optimizer_state=True).params), whole, atol=1e-6
    )
    assert abs(as_vector(run(**flags).params) - whole).max() > 1e-3

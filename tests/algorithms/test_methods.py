"""Global and personal methods, against NumPy and against what follows from their rules."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedopt
from fedopt import InputError
from fedopt.flags.config import Config
from tests.algorithms import rules
from tests.algorithms.rules import MODEL, RATE, TEST, TRAIN, as_vector
from tests.support import Linear, assert_same_run, task_of, toy_task

TASK = task_of(TRAIN, TEST, MODEL)
FLAGS = {
    "task": TASK,
    "client_batch_size": rules.BATCH,
    "total_rounds": rules.ROUNDS,
    "client_learning_rate": RATE,
}
CASES = {
    name: (rule, {"algorithm": name, **flags}) for name, (rule, flags) in rules.BY_NAME.items()
}
CASES |= {
    "fedper": (rules.fedper, {"preset": "fedper"}),
    "fedbabu": (rules.fedbabu, {"preset": "fedbabu"}),
    "finetuned": (rules.finetuned, {"finetune_epochs": 2}),
    "finetuned slowly": (
        lambda: rules.finetuned(rate=0.02),
        {"finetune_epochs": 2, "finetune_learning_rate": 0.02},
    ),
}
UNIFORM = {"client_weighting": "uniform"}


def run(**flags):
    return fedopt.run(**FLAGS | flags)


def losses_of(models):
    return [
        rules.loss(w, records["x"], records["y"])
        for w, records in zip(models, TEST.values(), strict=True)
    ]


@pytest.mark.parametrize("name", CASES)
def test_a_method_equals_its_rule_in_numpy_and_resumes_exactly(name, backend):
    rule, flags = CASES[name]
    result, (shared, own) = run(**flags, backend=backend), rule()
    assert_allclose(as_vector(result.params), shared, atol=3e-6)
    assert_allclose(result.client_metrics["loss"], losses_of(own), rtol=1e-5)
    last = result.metrics.iloc[-1]
    for column in ("eval/loss", "test/loss"):
        assert last[column] == pytest.approx(np.average(losses_of(own), weights=[3, 4]), rel=1e-5)
    if name in ("ditto", "pfedme", "apfl", "perfedavg", "fedbabu") or "finetuned" in name:
        expected = np.average(losses_of([shared] * 2), weights=[3, 4])
        assert last["test/loss_global"] == pytest.approx(expected, rel=1e-5)
    else:
        assert "test/loss_global" not in last

    run(**flags, backend=backend, total_rounds=2, experiment_name="resumed")
    assert_same_run(run(**flags, backend=backend, experiment_name="resumed"), result)


@pytest.mark.parametrize(
    ("flags", "fedavgs"),
    [
        ({"algorithm": "fedsam", "fedsam_rho": 0}, {}),
        ({"algorithm": "moon", "moon_mu": 0}, {}),
        ({"algorithm": "fedlc", "fedlc_tau": 0}, {}),
        ({"algorithm": "qffl", "qffl_q": 0}, UNIFORM),
        ({"algorithm": "ditto", "ditto_lambda": 7}, UNIFORM),
        ({"algorithm": "ifca", "ifca_clusters": 1}, UNIFORM),
        ({"algorithm": "apfl", "apfl_alpha": 0.8}, UNIFORM),
        ({"preset": "fedbabu"}, {"freeze": ":head"}),
        ({"finetune_epochs": 2}, {}),
    ],
    ids=str,
)
def test_the_shared_model_is_fedavgs(flags, fedavgs):
    assert_allclose(as_vector(run(**flags).params), as_vector(run(**fedavgs).params), atol=1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "ditto", "ditto_lambda": 0},
        {"algorithm": "apfl", "apfl_alpha": 1},
        {"algorithm": "fedproto", "fedproto_lambda": 0},
        {"algorithm": "feddistill", "feddistill_lambda": 0},
    ],
    ids=str,
)
def test_personal_models_without_a_pull_are_those_of_local_training(flags):
    assert_allclose(run(**flags).client_metrics["loss"], losses_of(rules.local()[1]), rtol=1e-5)


def test_fedbabus_head_withstands_weight_decay():
    result = run(preset="fedbabu", client_l2_strength=0.1, server_sgd_momentum=0.5)
    assert_array_equal(as_vector(result.params)[rules.HEAD], rules.start()[rules.HEAD])


def test_a_prototype_outlasts_a_round_in_which_nobody_has_its_class():
    run(
        algorithm="fedproto",
        clients_per_round=1,
        selection="round_robin",
        total_rounds=2,
        rounds_per_checkpoint=1,
        experiment_name="x",
    )
    first, second = (np.load(f"runs/checkpoints/x/round_00000{n}.npz") for n in (1, 2))
    with first, second:
        before, after = (saved["state/algorithm/vectors"] for saved in (first, second))
        assert second["state/algorithm/is_known"].all() and before[0].any()
    assert_array_equal(after[0], before[0])  # Only the first client has class 0.
    assert (after[1:] != before[1:]).any()


def test_feddyns_first_round_is_fedproxs_and_its_h_is_the_clients_mean():
    first = run(algorithm="feddyn", feddyn_alpha=0.3, total_rounds=1)
    proximal = run(algorithm="fedprox", fedprox_mu=0.3, total_rounds=1, **UNIFORM)
    assert_allclose(as_vector(first.params), as_vector(proximal.params), atol=1e-7)
    run(algorithm="feddyn", clients_per_round=1, total_rounds=6, experiment_name="x")
    with np.load("runs/checkpoints/x/round_000006.npz") as saved:
        memories = saved["memory/0/algorithm/output/bias"]
        assert len(memories) == 2
        assert_allclose(saved["state/algorithm/output/bias"], memories.mean(0), atol=1e-7)


@pytest.mark.parametrize(
    ("inputs", "epsilon", "step"), [(np.eye(6), 0, 3), (np.eye(6), 1e6, 1), (np.ones((6, 6)), 0, 1)]
)
def test_fedexp_extrapolates_only_updates_that_disagree(inputs, epsilon, step):
    task = toy_task({str(i): ([x], [1]) for i, x in enumerate(inputs)})
    result = run(task=task, algorithm="fedexp", fedexp_epsilon=epsilon, total_rounds=1)
    assert result.metrics["train/extrapolation"][1] == pytest.approx(step)


@dataclass(frozen=True)
class FromOnes(Linear):
    def init(self, rng):
        return {"w": np.ones(self.features, np.float32)}


def _quadratic(target):
    """The loss is ‖w − target‖² / 2, for two weights."""
    return toy_task({"a": (np.eye(2), target)}, model=FromOnes(2))


def test_fedsams_step_on_a_bowl():
    result = run(task=_quadratic([0, 0]), algorithm="fedsam", fedsam_rho=0.5, total_rounds=1)
    assert_allclose(result.params["w"], 1 - RATE * (1 + 0.5 / np.sqrt(2)), rtol=1e-6)


def test_per_fedavgs_step_on_a_bowl():
    flags = {"algorithm": "perfedavg", "perfedavg_alpha": 0.25, "client_epochs_per_round": 2}
    result = run(task=_quadratic([0, 0]), total_rounds=1, **flags)
    assert_allclose(result.params["w"], 1 - RATE * (1 - 0.25), rtol=1e-6)


def test_pfedmes_inner_loop_tends_to_the_proximal_point():
    flags = {
        "task": _quadratic([4, 4]),
        "algorithm": "pfedme",
        "pfedme_steps": 200,
        "total_rounds": 1,
    }
    shared = 1 + RATE * 3 * ((4 + 3 * 1) / (1 + 3) - 1)
    own = (4 + 3 * shared) / (1 + 3)
    assert run(**flags, pfedme_lambda=3).client_metrics["loss"][0] == pytest.approx(
        (4 - own) ** 2, rel=1e-5
    )
    assert_array_equal(run(**flags, pfedme_lambda=0).params["w"], 1)


def test_fedrep_holds_each_part_still_despite_momentum_and_decay():
    flags = {"client_sgd_momentum": 0.5, "client_l2_strength": 0.1, "total_rounds": 1}
    run(**flags, algorithm="fedrep", fedrep_head_epochs=1, experiment_name="rep")
    run(**flags, algorithm="local", freeze="dense_1/*", experiment_name="head")
    with (
        np.load("runs/checkpoints/rep/round_000001.npz") as both,
        np.load("runs/checkpoints/head/round_000001.npz") as head,
    ):
        name = "memory/0/personal/output/kernel"
        assert_allclose(both[name], head[name], atol=1e-7)
        assert_array_equal(both["state/weights/output/bias"], 0)


def test_a_local_result_owes_nothing_to_the_other_clients():
    other = task_of(TRAIN | {"b": TEST["b"]}, TEST, MODEL)
    results = run(algorithm="local"), run(task=other, algorithm="local", experiment_name="other")
    assert len({result.client_metrics["loss"][0] for result in results}) == 1
    assert (results[0].metrics[["train/bytes_up", "train/bytes_down"]][1:] == 0).all(axis=None)


def test_one_full_batch_of_fedavg_is_one_of_central():
    federated, pooled = (run(algorithm=name, client_batch_size=8) for name in ("fedavg", "central"))
    assert_allclose(as_vector(federated.params), as_vector(pooled.params), atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "down", "up"),
    [
        ({"preset": "fedper"}, 64, 64),
        ({"algorithm": "feddyn"}, 124, 124),
        ({"algorithm": "ifca", "ifca_clusters": 3}, 372, 128),
    ],
    ids=str,
)
def test_only_what_travels_is_counted(flags, down, up):
    row = run(**flags, total_rounds=1).metrics.iloc[1]
    assert (row["train/bytes_down"], row["train/bytes_up"]) == (2 * down, 2 * up)


@pytest.mark.parametrize("name", rules.BY_NAME)
def test_a_method_takes_every_server_optimizer_or_says_why_not(name):
    for optimizer in fedopt.optimizers.names():
        flags = FLAGS | {
            "algorithm": name,
            "server_optimizer": optimizer,
            "server_learning_rate": 0.01,
        }
        if name in ("local", "central", "fedproto", "feddistill"):
            with pytest.raises(InputError, match="has no server optimizer"):
                Config.from_flags(flags)
        else:
            pytest.importorskip("torch", reason="TensorFlow would take minutes to trace them all")
            assert fedopt.run(**flags | {"total_rounds": 2}, backend="torch").status == "done"


def test_steps_take_the_place_of_epochs_and_weigh_by_size():
    result = run(client_steps_per_round=4, total_rounds=1)
    assert result.metrics["train/num_batches"][1] == 8
    models = []
    for client in (0, 1):
        w = rules.start()
        stream = (np.concatenate([part] * 3)[:8] for part in rules.DATA[client])
        for x, y in zip(*(np.split(part, 4) for part in stream), strict=True):
            w = w - RATE * rules.gradient(w, x, y)
        models.append(w)
    assert_allclose(as_vector(result.params), rules.SHARES @ models, atol=1e-6)


def test_a_client_that_never_trained_is_scored_with_the_shared_model(caplog):
    task = task_of(TRAIN, TEST | {"new": TEST["a"]}, MODEL)
    for flags in (
        {"algorithm": "ditto"},
        {"finetune_epochs": 1},
        {"algorithm": "ifca", "ifca_clusters": 1},
    ):
        result = run(task=task, **flags)
        expected = rules.loss(as_vector(result.params), TEST["a"]["x"], TEST["a"]["y"])
        assert result.client_metrics["loss"].iloc[-1] == pytest.approx(expected, rel=1e-5)
    assert "1 of the 3 test clients have no training rows" in caplog.text


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (
            {"task": task_of(TRAIN, {"z": TEST["a"]}, MODEL), "algorithm": "ditto"},
            "none of the test clients, such as 'z'",
        ),
        ({"personal_weights": "output"}, r"matches no weight. Did you mean '\*output\*'"),
        ({"personal_weights": "output/*", "freeze": ":head"}, "those weights are frozen"),
        ({"freeze": "*"}, "leaves no weight to train"),
        ({"algorithm": "central", "clients_per_round": 2}, "makes one pass over all rows"),
        ({"algorithm": "ifca", "aggregator": "median"}, "sends no update to aggregate"),
        ({"algorithm": "local", "dp_noise_multiplier": 1}, "no update to clip and noise"),
        ({"algorithm": "moon", "dp_noise_multiplier": 1, "clip_norm": 1}, "what clients remember"),
        ({"preset": "fedper", "dp_noise_multiplier": 1, "clip_norm": 1}, "personal weights"),
        ({"client_steps_per_round": 2, "client_epochs_per_round": 2}, "so is --client_steps"),
        ({"task": _quadratic([0, 0]), "algorithm": "moon"}, "has no dense layer"),
        ({"task": _quadratic([0, 0]), "algorithm": "fedlc"}, "not one class each"),
        ({"metrics": "acu"}, "Did you mean auc"),
    ],
)
def test_what_has_no_meaning_is_refused_before_anything_is_written(flags, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        run(**flags)
    assert not (tmp_path / "runs").exists()


def test_dittos_personal_models_leave_privacy_as_it_is():
    private = {"dp_noise_multiplier": 1, "clip_norm": 1, "dp_delta": 0.01, "dp_seed": 1}
    assert_allclose(
        as_vector(run(algorithm="ditto", **private).params),
        as_vector(run(**private).params),
        atol=1e-6,
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("flags", [{}, {"rounds_per_eval": 2}, {"finetune_epochs": 1}], ids=str)
def test_the_extra_metrics_are_scikit_learns(classes, flags):
    from scipy.special import softmax
    from sklearn import metrics

    draws = np.random.default_rng(0)
    y = draws.choice(classes, (4, 90), p=[0.8, 0.2] if classes == 2 else [0.6, 0.3, 0.1]).astype(
        np.int32
    )
    x = (np.eye(3)[y] + draws.normal(0, 1, (4, 90, 3))).astype(np.float32)
    clients = [{"x": x[i], "y": y[i]} for i in range(4)]
    task = task_of(
        dict(zip("ab", clients, strict=False)),
        dict(zip("ab", clients[2:], strict=True)),
        fedopt.models.MLP((3, classes)),
    )
    result = run(task=task, metrics="auc,macro_f1,balanced_accuracy", **flags)
    chances = softmax(
        x[2:].reshape(-1, 3) @ result.params["output/kernel"] + result.params["output/bias"], 1
    )
    truth, predicted = y[2:].ravel(), chances.argmax(1)
    expected = {
        "auc": metrics.roc_auc_score(
            truth, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
        ),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
    }
    last = result.metrics.iloc[-1]
    for name, value in expected.items():
        assert last[
            f"test/{name}_global" if "finetune_epochs" in flags else f"test/{name}"
        ] == pytest.approx(value, abs=1e-12)
        assert last[f"eval/{name}"] == last[f"test/{name}"]

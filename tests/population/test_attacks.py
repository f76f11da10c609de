import types
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import trees, xp
from fedopt.models.mlp import MLP
from fedopt.population import Victim, corruption
from fedopt.protocols.cohorts import corrupted_clients
from fedopt.rounds.messages import Broadcast, Standing, Upload
from fedopt.rounds.tampering import tamper
from tests.aggregators.test_aggregators import KEY
from tests.aggregators.test_defences import GOLDEN
from tests.support import task_of, toy_task


def sending(updates):
    """A task whose clients' first updates are these, at the default rate."""
    return toy_task({f"{i:02}": ([row], [-5]) for i, row in enumerate(updates)})


def attacked(honest, attackers, **flags):
    """What each attacker sent, worked out from the mean of a round with all the clients."""
    clients = len(honest) + attackers
    updates = np.ones((clients, len(honest[0])))
    updates[~corrupted_clients(clients, attackers / clients, 1)] = honest
    flags |= {"clients_per_round": clients, "corrupted_fraction": attackers / clients}
    mean = -fedopt.run(task=sending(updates), total_rounds=1, **flags).params["w"]
    return (clients * mean.astype(float) - np.sum(honest, 0)) / attackers


def flags_of(case):
    args = case["args"]
    if case["method"] == "ipm":
        return {"epsilon": args["epsilon"]}
    return {} if "f" in args else {"z": args["z"]}


ATTACKS = {case["id"]: case for case in GOLDEN["cases"] if case["method"] in ("alie", "ipm")}


@pytest.mark.parametrize("case", ATTACKS.values(), ids=ATTACKS)
def test_attacks_equal_byzfl(case, each_xp):
    honest = np.array(GOLDEN["inputs"][case["inputs"][0]])
    shown = {"sums": {"w": honest.sum(0)}, "squares": {"w": np.square(honest).sum(0)}}
    shown |= {"count": np.float64(len(honest)), "attackers": np.float64(case["args"].get("f", 1))}
    sent = Broadcast({}, (), (), 0, 1, trees.map_leaves(xp.asarray, shown))
    attack = corruption.get(case["method"], **flags_of(case))
    upload = Upload(sent, None, KEY, Standing(xp.ones([2])), {"w": xp.ones([5])}, {}, None)
    forged = tamper(types.SimpleNamespace(corruption=attack), upload).update
    assert_allclose([forged["w"]], case["expected"], **GOLDEN["tolerance"])


@pytest.mark.parametrize("protocol", ["sync", "fedbuff"])
def test_attackers_in_a_run_see_the_rounds_honest_updates(protocol, backend):
    case, flags = ATTACKS["alie/plain/n_12_f_5"], {"protocol": protocol, "backend": backend}
    flags |= {"client_speeds": "lognormal", "lognormal_sigma": 0}
    sent = attacked(GOLDEN["inputs"]["plain"], 5, corruption="alie", **flags)
    assert_allclose([sent], case["expected"], **GOLDEN["tolerance"])


def test_alie_takes_z_from_the_papers_formula(each_xp):
    for case in GOLDEN["alie_z"]:
        counts = (xp.asarray(count, xp.float64) for count in (case["n"] - case["f"], case["f"]))
        assert float(corruption.get("alie").deviations(*counts)) == pytest.approx(case["z"])


def test_alie_objects_where_its_formula_is_no_attack():
    for case in GOLDEN["alie_z"]:
        assert bool(corruption.get("alie").objection(case["n"], case["f"])) == (case["z"] == 0)


def test_gaussian_attackers_send_independent_noise_whatever_their_data(backend):
    flags = {"corruption": "gaussian", "corruption_stddev": 3, "corrupted_fraction": 1}
    flags |= {"total_rounds": 4, "backend": backend}
    first, second = (
        fedopt.run(task=sending(np.full((4, 5000), value)), **flags, experiment_name=name)
        for name, value in (("first", 0), ("second", 1e-3))
    )
    assert np.array_equal(first.params["w"], second.params["w"])
    assert first.params["w"].std() == pytest.approx(3, rel=0.04)


@pytest.mark.parametrize(
    ("shape", "stored", "pixels"),
    [((64,), (8, 8), 9), ((28, 28, 1), None, 16), ((24, 24, 3), None, 27), ((3, 32, 32), None, 48)],
)
def test_the_mark_fits_the_image_and_goes_on_its_share_of_the_rows(shape, stored, pixels):
    x, y = np.full((10, *shape), 0.5), np.ones(10, int)
    victim = Victim(np.stack([np.zeros(shape), np.ones(shape)]), 3, stored)
    marked, labels = corruption.get("backdoor", target=2).poison(victim)(x, y)
    changed = (marked != x).reshape(10, -1).sum(1)
    assert sorted(zip(labels, changed, strict=True)) == [(1, 0)] * 7 + [(2, pixels)] * 3
    assert (x == 0.5).all() and (y == 1).all()


def test_a_backdoor_needs_images():
    with pytest.raises(fedopt.InputError, match=r"marks images.*\(60,\)"):
        fedopt.run(task="synthetic", corruption="backdoor", corrupted_fraction=0.2)


@pytest.mark.parametrize(("bias", "clean", "fooled"), [(0, 1, 0), (9, 1 / 3, 1)])
def test_success_counts_only_the_rows_of_other_classes(bias, clean, fooled):
    # The last three pixels, far from the mark, spell the class.
    spelled = np.eye(64, dtype=np.float32)[-3:]
    clients = {"only": {"x": spelled.reshape(3, 8, 8), "y": np.arange(3, dtype=np.int32)}}
    weights = {"output/kernel": spelled.T, "output/bias": [bias, 0, 0]}
    flags = {"corruption": "backdoor", "corrupted_fraction": 1, "total_rounds": 0}
    task = task_of(clients, clients, MLP((64, 3)))
    last = fedopt.run(task=task, initial_weights=weights, **flags).metrics.iloc[-1]
    assert [last["test/accuracy"], last["test/backdoor_accuracy"]] == pytest.approx([clean, fooled])


def test_a_backdoor_takes_hold_on_digits_and_without_marks_is_fedavg():
    flags = {"total_rounds": 40, "rounds_per_eval": 40, "client_learning_rate": 0.3}
    attack = flags | {"corruption": "backdoor", "corrupted_fraction": 0.3}
    unmarked, marked = fedopt.run(**attack, backdoor_share=0), fedopt.run(**attack)
    np.testing.assert_equal(unmarked.params, fedopt.run(**flags).params)
    before, after = (run.metrics.iloc[-1] for run in (unmarked, marked))
    assert before["test/backdoor_accuracy"] < 0.2 and after["test/backdoor_accuracy"] > 0.7
    assert after["test/accuracy"] > 0.85


def test_a_tamper_that_loses_the_shapes_is_named():
    @dataclass(frozen=True)
    class Careless(corruption.Corruption):
        def tamper(self, update, honest, key):
            return {name: part[:1] for name, part in update.items()}

    with pytest.raises(fedopt.InputError, match="lacks the update's names and shapes"):
        fedopt.run(task=sending(np.eye(2)), corruption=Careless(), corrupted_fraction=0.5)


@pytest.mark.parametrize("flags", [{"protocol": "fedasync"}, {"clients_per_round": 1}])
def test_an_attack_that_would_never_see_an_honest_update_is_refused(flags):
    with pytest.raises(
        fedopt.InputError, match=r"each round has a single update|takes updates singly"
    ):
        fedopt.run(corruption="ipm", corrupted_fraction=0.2, **flags)

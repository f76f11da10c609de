"""Seeds that also vary the partition are repeats of one setting."""

import itertools

import numpy as np
import pytest

from tests.analysis.made_up import make_run, report, text_of


def swept(method, seed, fingerprint="f", name="", **options):
    labels = {"sweep": "grid", "method": method, "partition_seed": "seed"}
    make_run(
        f"{name}{method}{seed}",
        test=seed / 10 + (method == "A") / 2,
        seed=seed,
        partition_seed=seed,
        data={"fingerprint": fingerprint},
        fields={"labels": labels},
        **options,
    )


@pytest.mark.parametrize("fingerprints", ["fff", "abc"])
def test_they_share_a_table_and_are_paired(fingerprints):
    for method, seed in itertools.product("AB", (1, 2, 3)):
        swept(method, seed, fingerprints[seed - 1])
    found = report()
    np.testing.assert_allclose(
        found.summary[["mean", "std", "seeds"]], [[0.7, 0.1, 3], [0.2, 0.1, 3]]
    )
    assert found.summary.task.tolist() == ["digits"] * 2 and found.warnings == []
    assert found.differences.pairs.tolist() == [3]
    assert "--partition_seed=3" in text_of("index.html")
    assert len(report(compare="partition_seed").comparison) == 6


def test_each_column_of_a_comparison_pools_them():
    for alpha, seed in itertools.product((0.1, 1), (1, 2)):
        swept("A", seed, name=str(alpha), partition_dirichlet_alpha=alpha)
    assert report(compare="partition_dirichlet_alpha").comparison.seeds.tolist() == [2, 2]


def test_other_data_is_still_another_table():
    for seed, fingerprint in enumerate("aab", 1):
        swept("A", seed, fingerprint)
    assert report().summary.seeds.tolist() == [2, 1]


def test_a_run_by_hand_joins_them_only_if_its_partition_follows_its_seed():
    for seed in (1, 2):
        swept("A", seed)
        make_run(f"hand{seed}", seed=seed, partition_seed=seed, data={"fingerprint": "f"})
    assert report().summary[["task", "seeds"]].to_numpy().tolist() == [["digits", 2]] * 2
    make_run("fixed", seed=2, data={"fingerprint": "f"})
    assert report().summary[["task", "seeds"]].to_numpy().tolist() == [
        ["digits (partition_seed=1)", 2],
        ["digits (partition_seed=2)", 1],
        ["digits (partition_seed=seed)", 2],
    ]


def test_a_seed_for_the_noise_does_not_undo_the_pairing():
    roles = {"roles": {"dp_seed": "seed"}}
    for seed in (1, 2):
        make_run(f"plain{seed}", seed=seed, method="Plain")
        make_run(f"dp{seed}", seed=seed, method="DP", recorded={"dp_seed": 7}, fields=roles)
    found = report()
    assert found.differences.pairs.tolist() == [2] and found.warnings == []

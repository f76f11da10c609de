"""FlexLoRA, against PEFT models of each rank and NumPy's SVD of the whole matrix."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError
from fedopt.engines.ranks import MixedRanks, factored
from tests.support import assert_same_run

peft = pytest.importorskip("peft")

import torch  # noqa: E402
import transformers  # noqa: E402

from benchmarks import lora  # noqa: E402
from tests.pretrained.test_training import network_of, our_name  # noqa: E402

RANKS, ALPHA = (2, 6, 3), 16
MIXED = {
    "client_lora_ranks": "2,6,3",
    "lora_targets": "query,intermediate.dense",
    "total_rounds": 3,
}


def products(weights):
    """Each layer's update, as PEFT scales it."""
    return {
        name: ALPHA / len(a) * weights[name.replace("lora_A", "lora_B")].astype(float) @ a
        for name, a in weights.items()
        if "lora_A" in name
    }


def trained(flags, rank, weights, texts, labels):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        flags["pretrained"], num_labels=3
    )
    targets = flags["lora_targets"].split(",")
    config = peft.LoraConfig(task_type="SEQ_CLS", r=rank, lora_alpha=ALPHA, target_modules=targets)
    model = peft.get_peft_model(base, config)
    params = {our_name(name): w for name, w in model.named_parameters() if w.requires_grad}
    for name, param in params.items():
        param.data = torch.tensor(weights[name], dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags["pretrained"])
    optimizer = torch.optim.SGD(params.values(), 0.1)
    for start in range(0, len(texts), 4):
        batch = tokenizer(texts[start : start + 4], padding=True, return_tensors="pt")
        optimizer.zero_grad()
        model(**batch, labels=torch.tensor(labels[start : start + 4])).loss.backward()
        optimizer.step()
    return {name: param.detach().numpy() for name, param in params.items()}


def test_three_rounds_equal_flexlora_written_by_hand_and_resume_exactly(flags):
    flags |= MIXED
    first = network_of(flags).weights
    starts = {
        r: {
            n: w[:r] if "lora_A" in n else w[:, :r] if "lora_B" in n else w
            for n, w in first.items()
        }
        for r in RANKS
    }
    rank_of_size = dict(zip((6, 9, 4), RANKS, strict=True))
    for cohort in lora.plan_of(flags)["cohorts"]:
        sizes = [len(texts) for texts, _ in cohort]
        ends = [trained(flags, r := rank_of_size[len(c[0])], starts[r], *c) for c in cohort]
        head = {n: np.average([e[n] for e in ends], 0, sizes) for n in first if "lora" not in n}
        starts = {rank: dict(head) for rank in RANKS}
        for name in products(first):
            u, s, vt = np.linalg.svd(np.average([products(e)[name] for e in ends], 0, sizes))
            for r, own in starts.items():
                own[name], own[name.replace("lora_A", "lora_B")] = (
                    vt[:r],
                    u[:, :r] * s[:r] * r / ALPHA,
                )

    result = fedopt.run(**flags)
    for name, expected in products(starts[6]).items():
        assert_allclose(products(result.params)[name], expected, atol=2e-3 * abs(expected).max())
    assert_allclose(result.params["classifier.weight"], head["classifier.weight"], atol=1e-4)
    per_rank = 2 * (16 + 16 + 16 + 32)
    assert result.metrics["train/bytes_up"][1] == 4 * (sum(RANKS) * per_rank + 3 * (16 * 3 + 3))
    assert peft.PeftConfig.from_pretrained(str(result.export("out"))).r == 6
    fedopt.run(**flags | {"total_rounds": 1}, experiment_name="resumed")
    assert_same_run(fedopt.run(**flags, experiment_name="resumed"), result)


def test_each_clients_start_is_the_best_of_its_rank(flags, monkeypatch):
    means, starts, stepped, start = [], {}, MixedRanks._stepped, MixedRanks._start

    def noting_ends(self, state, weights, results, inputs):
        ends = [products(result.mean) for result in results]  # Each rank has one client.
        means.append(
            {n: np.average([e[n] for e in ends], 0, [r.weight for r in results]) for n in ends[0]}
        )
        return stepped(self, state, weights, results, inputs)

    def noting_starts(self, kind, weights, inputs):
        starts[kind] = start(self, kind, weights, inputs)
        return starts[kind]

    monkeypatch.setattr(MixedRanks, "_stepped", noting_ends)
    monkeypatch.setattr(MixedRanks, "_start", noting_starts)
    fedopt.run(**flags | MIXED)
    for rank in RANKS:
        for name, own in products(starts[rank]).items():
            dropped = np.linalg.svd(means[1][name], compute_uv=False)[rank:]
            assert np.square(means[1][name] - own).sum() == pytest.approx(
                np.square(dropped).sum(), rel=1e-3
            )


@pytest.mark.parametrize("shape", [(7, 5, 3), (7, 5, 9), (2, 9, 6), (9, 2, 6)])
def test_factors_are_those_of_the_whole_matrix(shape):
    (outputs, inputs, total), draws = shape, np.random.default_rng(0)
    left, right = draws.normal(size=(outputs, total)), draws.normal(size=(total, inputs))
    b, a = factored(left, right, 3)
    u, s, vt = np.linalg.svd(left @ right, full_matrices=False)
    assert b.shape == (outputs, 3) and a.shape == (3, inputs)
    assert_allclose(b @ a, u[:, :3] * s[:3] @ vt[:3], atol=1e-12)


def test_a_cohort_of_a_small_rank_leaves_the_larger_ones_able_to_train(flags):
    result = fedopt.run(
        **flags | MIXED | {"total_rounds": 1}, clients_per_round=1, selection="round_robin"
    )
    firsts = [w for name, w in result.params.items() if "lora_A" in name]
    assert_allclose(np.linalg.norm(firsts, axis=2), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora_aggregation": "factors"}, "differ in shape"),
        ({"client_lora_ranks": "4,0"}, "must be ranks"),
        ({"client_lora_ranks": "1,2,3,4"}, "only 3 clients"),
        ({"lora_rank": 4}, "so is --client_lora_ranks"),
        ({"server_optimizer": "adam"}, "takes the place of the server's step"),
        ({"algorithm": "scaffold"}, "--algorithm=scaffold needs one lasting model"),
        ({"preset": "ffa_lora"}, "the SVD changes both factors"),
        ({"clip_norm": 1, "dp_noise_multiplier": 1}, "--dp_unit=client needs"),
    ],
)
def test_what_has_no_meaning_with_an_svd_is_refused(flags, changes, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**flags | MIXED | changes)
    assert not Path("runs").exists()

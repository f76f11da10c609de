"""Skipping padding, and our own dropout, against the model as Transformers runs it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("peft")

import torch

from fedopt.data.io.hub import snapshot_of
from fedopt.engines.torch.draws import NotingDraws
from fedopt.interop.huggingface import Tuning, dropout, loading, networks, packing, padding, probing
from tests.pretrained import models

FULL = Tuning("full", 8, 16.0, (), 0.0, "float32")


def network_and_plain(folder):
    base = loading.load(snapshot_of(folder, None), "texts", list(models.TOPICS), FULL)
    copies = []
    with torch.random.fork_rng(devices=[]):
        for _ in range(2):
            torch.manual_seed(0)
            copies.append(base.copy())
    skipper, last = probing.skipper_for(base), networks.last_layer_of(copies[0], base.head)
    return networks.TextClassifier(copies[0], last, skipper), copies[1].eval(), skipper, base


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, packing.use_in) for name in ("bert", "roberta", "distilbert", "gpt2", "llama")),
        ("mpnet", padding.skip_in),
        ("convbert", None),
    ],
)
def test_a_batch_has_the_gradient_of_its_rows_run_alone(tiny, monkeypatch, name, expected):
    network, plain, skipper, base = network_and_plain(tiny(name))
    assert skipper is expected
    # The first group has no padding, the others have some.
    monkeypatch.setitem(networks._TOKENS_IN_A_GROUP, "cpu", 24)
    lengths = torch.tensor([3, 12, 1, 7, 12, 8, 2])
    ids = torch.tensor(np.random.default_rng(0).integers(4, len(models.VOCABULARY), size=(7, 12)))
    mask = torch.arange(12) < lengths[:, None]
    for layer in network.train().modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 1e-9  # So that training takes its own path, and loses nothing.

    ours = network(input_ids=ids.where(mask, base.preprocessor.padding), attention_mask=mask)
    theirs = torch.cat([plain(row[None, :n]).logits for row, n in zip(ids, lengths, strict=True)])
    assert_allclose(ours.detach(), theirs.detach(), atol=2e-5)
    (ours.square().sum() + theirs.square().sum()).backward()
    for mine, other in zip(network.whole.parameters(), plain.parameters(), strict=True):
        assert_allclose(mine.grad, other.grad, atol=1e-4 * max(1, other.grad.abs().max().item()))


@pytest.mark.parametrize(
    ("name", "rate", "tokens"), [("gpt2", 0, 9), ("llama", 0, 9), ("gpt2", 1e-9, 17)]
)
def test_a_shared_start_is_computed_once_unless_there_is_dropout(tiny, name, rate, tokens):
    base = loading.load(snapshot_of(tiny(name), None), "language", [], FULL)
    base.module.config.summary_first_dropout = rate
    model, plain, seen = base.copy(), base.copy(), []
    network = networks.TokenPredictor(model, model.lm_head, probing.skipper_for(base)).train()
    block = next(layer for name, layer in model.named_modules() if name.endswith("mlp"))
    block.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[:2].numel()))
    ids = torch.tensor(
        [[5, 6, 7, 8, 9, 10, 11, 4], [5, 6, 7, 8, 4, 12, 13, 0], [5, 6, 7, 8, 14, 15, 0, 0]]
    )
    is_scored = (
        torch.tensor([[0, 0, 1, 0, 0, 0, 1, 0], [0, 0, 0, 0, 1, 1, 1, 0], [0, 0, 1, 0, 0, 1, 0, 0]])
        > 0
    )

    ours = network(input_ids=ids, attention_mask=ids > 0, is_scored=is_scored)[:, 0].sum()
    theirs = plain(ids, labels=ids.where(is_scored, -100)).loss * is_scored.sum()
    assert seen == [tokens] and ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    (ours + theirs).backward()
    for mine, other in zip(model.parameters(), plain.parameters(), strict=True):
        assert_allclose(mine.grad, other.grad, atol=1e-4 * max(1, other.grad.abs().max().item()))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_dropout_loses_its_share_and_keeps_the_mean(rate):
    ones = torch.ones(401, 499)
    with dropout.keyed(1):
        first, second = dropout.dropped(ones, rate), dropout.dropped(ones, rate)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    error = (rate * (1 - rate) / ones.numel()) ** 0.5
    assert (first == 0).float().mean().item() == pytest.approx(rate, abs=4 * error)
    assert (first + second == 0).float().mean().item() == pytest.approx(rate**2, abs=4 * error)


def test_dropout_follows_the_key_and_spreads_the_outputs_as_pytorchs_does(tiny):
    network, plain, *_ = network_and_plain(tiny("bert_with_dropout"))
    ids = torch.arange(4, 10).expand(2000, -1)

    @torch.no_grad()
    def outputs(key, rows):
        with dropout.keyed(key):
            return network.train()(input_ids=ids[:rows], attention_mask=ids[:rows] > 0)

    with NotingDraws() as noted:
        assert outputs(1, 2).equal(outputs(1, 2)) and not outputs(1, 2).equal(outputs(2, 2))
    assert not noted.places
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        assert_allclose(outputs(1, 2000).std(0), plain.train()(ids).logits.std(0), rtol=0.08)

"""What is exported opens without fedopt, and gives what `fedopt predict` does."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError

peft = pytest.importorskip("peft")

import torch  # noqa: E402
import transformers  # noqa: E402

from tests.pretrained import models  # noqa: E402

TEST = models.texts().query("split == 'test'")


def opened(kind, base, folder="out"):
    if not Path(folder, "adapter_config.json").exists():
        return kind.from_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    return peft.PeftModel.from_pretrained(kind.from_pretrained(base, config=config), folder)


@torch.no_grad()
def classified(base, texts, folder="out"):
    model = opened(transformers.AutoModelForSequenceClassification, base, folder)
    assert list(model.config.id2label.values()) == list(models.TOPICS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return model(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits.softmax(1)


def chances(table):
    return table.filter(like="probability/")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("bert_with_dropout", {"lora_dropout": 0.1}),
        ("distilbert", {"preset": "ffa_lora", "lora_rank": 2, "lora_alpha": 3}),
        ("llama", {"lora_targets": "all-linear"}),
        ("roberta", {"adapter": "head"}),
        ("gpt2", {"adapter": "full"}),
    ],
    ids=str,
)
def test_an_exported_classifier_gives_the_predictions(flags, tiny, cli, name, method):
    result = fedopt.run(**flags | method | {"pretrained": tiny(name)})
    Path("texts.csv").unlink()
    TEST[["prompt", "text"]].to_csv("new.csv", index=False)
    assert cli("predict", result.folder, "--data_path=new.csv", "--out=said.csv").status == 0
    assert cli("export", result.folder, "--out=out").status == 0
    said = pd.read_csv("said.csv")
    assert Path("out/adapter_model.safetensors").exists() == ("adapter" not in method)
    assert_allclose(chances(said), classified(tiny(name), TEST["text"]), atol=1e-5)
    right = [said[f"probability/{label}"][row] for row, label in enumerate(TEST["label"])]
    assert -np.log(right).mean() == pytest.approx(result.metrics["test/loss"].iloc[-1], rel=1e-4)


def test_each_client_gets_its_own_adapter(flags):
    result = fedopt.run(**flags, preset="fedsa_lora", client_learning_rate=1)
    said, is_bobs = chances(result.predict(TEST)), (TEST["client"] == "bob").to_numpy()
    result.export("out", client="bob")
    bobs = classified(flags["pretrained"], TEST["text"]).numpy()
    assert_allclose(said[is_bobs], bobs[is_bobs], atol=1e-5)
    assert abs(said[~is_bobs] - bobs[~is_bobs]).max(axis=None) > 1e-3
    assert_allclose(chances(result.predict(list(TEST["text"]), client="bob")), bobs, atol=1e-5)


@pytest.mark.parametrize("adapter", ["lora", "full"])
def test_without_prompts_a_language_model_predicts_the_next_token(language_flags, adapter):
    result = fedopt.run(**language_flags, adapter=adapter, text_max_tokens=8)
    said = result.predict(TEST)
    model = transformers.AutoModelForCausalLM.from_pretrained(result.export("out"))
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    for row in TEST.itertuples():
        ids = tokenizer(row.text, return_tensors="pt")["input_ids"][:, -8:]
        chance, token = model(ids).logits[0, -1].softmax(0).max(0)
        assert said["prediction"][row.Index] == models.VOCABULARY[token]
        assert said["probability"][row.Index] == pytest.approx(chance.item(), rel=1e-4)


@pytest.mark.parametrize(("name", "adapter"), [("vit", "lora"), ("resnet", "head")])
def test_an_exported_image_model_gives_the_predictions(tiny, name, adapter):
    models.save_images(Path("images"))
    flags = {"task": "classification", "partition": "iid", "num_clients": 2, "total_rounds": 2}
    result = fedopt.run(**flags, data_path="images", pretrained=tiny(name), adapter=adapter)
    Path("images").rename("new")
    said, folder = result.predict("new"), result.export("out")
    images = [np.asarray(PIL.Image.open(Path("new", file))) for file in said["file"]]
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    logits = opened(transformers.AutoModelForImageClassification, tiny(name))(**inputs).logits
    assert_allclose(chances(said), logits.detach().softmax(1), atol=1e-5)
    assert_allclose(chances(result.predict(images[0][None])), chances(said)[:1], atol=1e-5)
    with pytest.raises(InputError, match="must have pixels from 0 to 255"):
        result.predict(images[0][None] / 255)


def test_the_base_is_asked_for_once_it_has_moved_and_must_be_the_same(flags, tiny):
    shutil.copytree(tiny("bert"), "model")
    result = fedopt.run(**flags | {"pretrained": "model"})
    expected = result.predict(TEST)
    Path("model").rename("moved")
    stored = fedopt.Result(result.folder)
    with pytest.raises(InputError, match="--pretrained was model, which is gone"):
        stored.predict(TEST)
    with pytest.raises(InputError, match="whose files are not those that"):
        stored.predict(TEST, pretrained=tiny("bert_with_dropout"))
    pd.testing.assert_frame_equal(stored.predict(TEST, pretrained="moved"), expected)


def test_an_adapter_is_not_exported_without_a_changed_base(flags):
    weights = fedopt.run(**flags).params | {"bert.pooler.dense.bias": np.ones(16, np.float32)}
    np.savez("start.npz", **weights)
    result = fedopt.run(**flags, initial_weights="start.npz")
    with pytest.raises(InputError, match=r"changed bert\.pooler\.dense\.bias, which an adapter"):
        result.export("out")
    assert not Path("out").exists()
    assert np.load(result.export("out.npz"))["bert.pooler.dense.bias"].all()

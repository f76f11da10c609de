"""Models and flags that cannot work are refused by name, before anything is written."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedopt
from fedopt import InputError
from fedopt.data.io import hub

pytest.importorskip("peft")

import huggingface_hub


def refused(flags, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**flags)
    assert not Path("runs").exists()


@pytest.fixture
def publish(monkeypatch):
    """Puts a folder into an empty cache of the hub as `owner/model`, with the network off."""
    cache = Path("hub").absolute()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))

    def as_commit(folder, commit):
        root = cache / "models--owner--model"
        shutil.copytree(folder, root / "snapshots" / commit)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / "main").write_text(commit)
        hub._from_hub.cache_clear()

    yield as_commit
    hub._from_hub.cache_clear()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pretrained": "owner/model"}, "is not in Hugging Face's cache, and cannot be fetched"),
        ({"pretrained": "./no/such/folder"}, "is no folder, and no name of the form"),
        ({"pretrained": "texts.csv"}, "which is a file"),
        ({"pretrained": "."}, "has no config.json"),
        ({"pretrained_revision": "v2"}, "--pretrained is a folder"),
        ({"lora_targets": "query,valve"}, "'valve', which is no layer.*value"),
        ({"adapter": "head", "lora_rank": 4}, "--lora_rank is set, but --adapter is head"),
        ({"text_max_tokens": 25}, "the model reads 24 at most"),
        ({"text_prompt_column": "prompt"}, "classification, which reads no prompt"),
        ({"text_column": "txet"}, "'txet', which is no column"),
        ({"backend": "tensorflow"}, "--backend"),
        ({"adapter": "head", "preset": "ffa_lora"}, "lora_A"),
    ],
    ids=str,
)
def test_flags(flags, publish, changes, message):
    refused(flags | changes, message)


def edit_config(**changes):
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_own_code():
    Path("model/own.py").write_text("open('ran', 'w')")
    edit_config(model_type="own", auto_map={"AutoConfig": "own.Config"})


DAMAGES = {
    "read only from safetensors": lambda: Path("model/model.safetensors").rename(
        "model/pytorch_model.bin"
    ),
    "weights cannot be loaded": lambda: Path("model/model.safetensors").write_bytes(b"cut"),
    "config.json cannot be loaded": lambda: Path("model/config.json").write_text("{"),
    "tokenizer": lambda: [path.unlink() for path in Path("model").glob("token*")],
    "needs code of its own": with_own_code,
    "its files lack": lambda: edit_config(num_hidden_layers=3),
    r"weights need at least [\d,.]+ GiB": lambda: edit_config(vocab_size=10**12),
    "which is an adapter": lambda: Path("model/adapter_config.json").write_text("{}"),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_folders(flags, message):
    shutil.copytree(flags["pretrained"], "model")
    DAMAGES[message]()
    refused(flags | {"pretrained": "model"}, message)
    assert not Path("ran").exists()


def test_models_of_the_wrong_kind(flags, language_flags, tiny):
    refused(flags | {"pretrained": tiny("vit")}, "cannot classify texts")
    refused(language_flags | {"pretrained": tiny("bert")}, "cannot be a causal language model")


def test_a_run_keeps_to_its_revision_when_the_hubs_model_changes(flags, tiny, publish):
    first, second = "a" * 40, "b" * 40
    flags |= {"pretrained": "owner/model", "experiment_name": "run", "total_rounds": 1}
    publish(tiny("bert"), first)
    result = fedopt.run(**flags)
    publish(tiny("bert_with_dropout"), second)
    with pytest.raises(InputError, match=f"revision {first} there, {second} now"):
        fedopt.run(**flags | {"total_rounds": 2})
    assert fedopt.run(**flags | {"total_rounds": 2}, pretrained_revision=first).round_num == 2
    folder = fedopt.Result(result.folder).export("out")
    config = json.loads(Path(folder, "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("owner/model", first)
    assert "base_model: owner/model\n" in (folder / "README.md").read_text()


def test_chat_messages_are_refused_by_name(language_flags):
    chat = [{"role": "user", "content": "Count to 2."}, {"role": "assistant", "content": "1 2"}]
    rows = {"client": ["a", "b"], "split": ["train", "test"], "text": [chat, chat]}
    pd.DataFrame(rows).to_json("chats.jsonl", orient="records", lines=True)
    with pytest.raises(
        InputError, match=r"column text holds lists .* --text_objective=chat"
    ) as refusal:
        fedopt.run(**language_flags | {"data_path": "chats.jsonl"})
    assert "--tabular" not in str(refusal.value)

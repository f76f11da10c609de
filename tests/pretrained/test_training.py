"""Fine-tuning on texts, against Transformers and PEFT used by hand."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedopt
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config
from tests.support import assert_same_run, finish, start, with_needs

peft = pytest.importorskip("peft")

import torch  # noqa: E402
import transformers  # noqa: E402

from benchmarks import lora, lora_loop  # noqa: E402
from tests.pretrained import models  # noqa: E402

LORA_WEIGHTS = 2 * 2 * 2 * 8 * 16  # Layers, query and value, A and B, rank, width.
HEAD_WEIGHTS = 16 * 3 + 3


def network_of(flags):
    config = Config.from_flags(flags)
    return assembly.prepared(config, assembly.load_data(config)).network


def our_name(pefts):
    return pefts.removeprefix("base_model.model.").replace("modules_to_save.default.", "")


def test_three_rounds_equal_a_loop_written_by_hand(flags):
    flags |= lora.FLAGS | {"total_rounds": 3, "clients_per_round": 2, "client_batch_size": 4}
    loop, starting = lora_loop.Loop(flags["pretrained"], 3, batch_size=4), network_of(flags).weights
    assert set(map(our_name, loop.shared)) == starting.keys()
    for name, weight in loop.shared.items():
        weight.copy_(torch.tensor(starting[our_name(name)]))
    losses = [loop.round(cohort) for cohort in lora.plan_of(flags)["cohorts"]]

    result = fedopt.run(**flags)
    assert_allclose(result.metrics["train/loss"][1:], losses, rtol=1e-4)
    for name, weight in loop.shared.items():
        assert_allclose(result.params[our_name(name)], weight, atol=1e-6, err_msg=name)
        assert abs(weight.numpy() - starting[our_name(name)]).max() > 1e-5, name


def test_only_trained_weights_are_sent_and_stored(flags):
    result = fedopt.run(**flags)
    assert sum(values.size for values in result.params.values()) == LORA_WEIGHTS + HEAD_WEIGHTS
    assert result.metrics["train/bytes_up"][1] == 3 * 4 * (LORA_WEIGHTS + HEAD_WEIGHTS)
    assert not Path("runs/frozen").exists()
    head = fedopt.run(**flags, adapter="head").params
    assert head.keys() == {"classifier.weight", "classifier.bias"}


def test_every_thread_computes_on_the_one_copy_of_the_base(flags):
    addresses = set()

    def note(layer, inputs):
        if getattr(layer, "num_embeddings", 0) == len(models.VOCABULARY):
            addresses.add(layer.weight.data_ptr())

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        fedopt.run(**flags, threads=3)
    assert len(addresses) == 1


@pytest.mark.parametrize(("name", "prompts"), [("gpt2", False), ("llama", True)])
def test_rows_that_always_begin_with_bos_give_transformers_loss(
    language_flags, tiny, name, prompts
):
    language_flags |= {"pretrained": tiny(name), "total_rounds": 3, "text_tokens": "always_bos"}
    metrics = fedopt.run(**language_flags, text_prompt_column="prompt" if prompts else None).metrics
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(name))
    total, count = 0.0, 0
    for row in models.texts().query("split == 'test'").itertuples():
        given = ["<s>", *(row.prompt.split() if prompts else ())]
        words = [*given, *row.text.split(), "</s>"]
        ids = torch.tensor([list(map(models.VOCABULARY.index, words))])
        labels = ids.clone()
        labels[:, : len(given)] = -100
        total += model(ids, labels=labels).loss.item() * (len(words) - len(given))
        count += len(words) - len(given)
    first = metrics.iloc[0]
    assert first["eval/num_tokens"] == count
    assert first["eval/loss"] == pytest.approx(total / count, rel=1e-5)
    assert first["eval/perplexity"] == pytest.approx(np.exp(total / count), rel=1e-4)
    assert metrics["test/perplexity"].iloc[-1] < first["eval/perplexity"]


KILLED_AFTER_ROUND_3 = """
import os, signal, sys
from fedopt.experiment.progress import ProgressDisplay as Progress

sys.modules["tensorflow"] = None

def die(_, row):
    if row["round_num"] == 3:
        os.kill(os.getpid(), signal.SIGKILL)

Progress.finished_round = die
"""


def test_a_private_run_with_dropout_resumes_exactly_after_a_kill(flags, tiny):
    flags |= {
        "pretrained": tiny("bert_with_dropout"),
        "lora_dropout": 0.1,
        "clip_norm": 0.1,
        "dp_noise_multiplier": 0.5,
        "dp_seed": 1,
        "clients_per_round": 2,
        "server_optimizer": "adam",
        "server_learning_rate": 0.01,
        "total_rounds": 5,
        "rounds_per_checkpoint": 2,
        "experiment_name": "private",
    }
    Path("kill.py").write_text(KILLED_AFTER_ROUND_3)
    killed = start("run", *(f"--{k}={v}" for k, v in flags.items()), "--plugin=kill.py")
    whole = fedopt.run(**flags, threads=1, root_output_dir="whole")
    assert finish(killed).status == -signal.SIGKILL
    assert fedopt.Result("runs/results/private").params.keys() == whole.params.keys()
    assert_same_run(fedopt.run(**flags, threads=3), whole)
    assert whole.metrics["privacy/epsilon"].iloc[-1] > 0


def test_ffa_lora_trains_and_sends_only_b(flags):
    network = network_of(flags | {"preset": "ffa_lora"})
    result = fedopt.run(
        **flags, preset="ffa_lora", client_optimizer="adamw", client_learning_rate=0.01
    )
    assert result.metrics["train/bytes_up"][1] == 3 * 4 * (LORA_WEIGHTS // 2 + HEAD_WEIGHTS)
    names = [name for name in network.frozen if ".lora_A." in name]
    assert len(names) == 4
    for name in names:
        assert_array_equal(result.params[name], network.frozen[name])
        assert result.params[name.replace("lora_A", "lora_B")].any()


def test_fedsa_lora_sends_only_a(flags):
    starting, result = network_of(flags).weights, fedopt.run(**flags, preset="fedsa_lora")
    assert result.metrics["train/bytes_up"][1] == 3 * 4 * (LORA_WEIGHTS // 2 + HEAD_WEIGHTS)
    for name, values in result.params.items():
        assert np.array_equal(values, starting[name]) == (".lora_B." in name), name
    assert "test/loss_global" not in result.metrics


@pytest.mark.parametrize(
    "method",
    [
        *({"algorithm": name} for name in fedopt.algorithms.names() if name != "heterofl"),
        {"aggregator": "median", "corruption": "flip_labels", "corrupted_fraction": 0.34},
        {"precision": "bfloat16", "finetune_epochs": 1, "metrics": "auc"},
    ],
    ids=str,
)
def test_every_method_trains_an_adapter(flags, method):
    result = fedopt.run(**flags, **with_needs(method))
    assert result.status == "done"
    assert result.metrics["test/loss"].iloc[-1] != result.metrics["eval/loss"][0]


def test_texts_are_cut_and_counted_and_tokenized_once(flags, caplog, monkeypatch):
    long = (models.texts()["text"].str.split().str.len() + 2 > 6).sum()
    fedopt.run(**flags, text_max_tokens=6)
    assert f"{long} of 28 texts are cut at 6 tokens" in caplog.text
    monkeypatch.delattr("fedopt.data.text.encoding.Encoding.of")
    assert fedopt.run(**flags, text_max_tokens=6, seed=2).status == "done"


def test_json_lines_are_partitioned_as_a_table_is(flags):
    frame = models.texts()[["text", "label"]]
    frame.to_csv("texts.csv", index=False)
    frame.to_json("texts.jsonl", orient="records", lines=True)
    for name in ("data_path", "text_client_column", "text_split_column"):
        del flags[name]
    flags |= {"partition": "dirichlet", "num_clients": 2}
    result = fedopt.run(**flags, data_path="texts.jsonl")
    assert result.metrics["train/num_clients"][1] == 2
    assert_same_run(fedopt.run(**flags, data_path="texts.csv"), result)


def test_a_models_folder_may_move_but_not_change(flags, tiny):
    flags |= {"experiment_name": "run"}
    fedopt.run(**flags | {"total_rounds": 1})
    shutil.copytree(tiny("bert"), "model")
    flags |= {"pretrained": "model"}
    assert fedopt.run(**flags).round_num == 2
    assert Config.from_flags(flags).portable()["pretrained"] == str(Path("model").resolve())
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    with pytest.raises(fedopt.InputError, match=r"--pretrained: the files in .*model have changed"):
        fedopt.run(**flags | {"total_rounds": 3})
    with pytest.raises(fedopt.InputError, match=r"--pretrained: model there, .*gpt2 now"):
        fedopt.run(**flags | {"pretrained": tiny("gpt2")})

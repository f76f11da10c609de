"""Prompts, chats and sequence to sequence, against Transformers and PEFT used in the usual way."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError
from fedopt.data.text import answers
from fedopt.data.text.prompts import Template
from fedopt.experiment.training import Training
from tests.support import assert_same_run

peft = pytest.importorskip("peft")

import torch  # noqa: E402
import transformers  # noqa: E402
from rouge_score.rouge_scorer import RougeScorer  # noqa: E402

from benchmarks import lora, lora_loop  # noqa: E402
from tests.pretrained import models  # noqa: E402
from tests.pretrained.test_training import network_of, our_name  # noqa: E402

TEST, CHATS = models.texts().query("split == 'test'"), models.chats()
TEST_CHATS = CHATS.query("split == 'test'")
WRITING = {"metrics": "rouge_l,exact_match", "max_new_tokens": 5, "client_learning_rate": 0.3}


@pytest.fixture
def chat_flags(language_flags, tiny):
    CHATS.to_json("chats.jsonl", orient="records", lines=True)
    changes = {
        "text_objective": "chat",
        "data_path": "chats.jsonl",
        "pretrained": tiny("like_qwen"),
    }
    return language_flags | changes


def opened(result, kind=transformers.AutoModelForCausalLM):
    folder = result.export("out", overwrite=True)
    return kind.from_pretrained(folder).eval(), transformers.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def loss_by_token(model, rows):
    """`rows` are pairs of input ids and labels."""
    total = count = 0
    for ids, labels in rows:
        scored = sum(
            label != -100 for label in labels[0 if model.config.is_encoder_decoder else 1 :]
        )
        total += model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * scored
        count += scored
    return total / count


def generated(model, tokenizer, ids):
    (made,) = model.generate(torch.tensor([ids]), max_new_tokens=5, do_sample=False)
    return tokenizer.decode(made[0 if model.config.is_encoder_decoder else len(ids) :], True)


def assert_scores(result, table, texts, references):
    assert result.predict(table)["prediction"].tolist() == texts and len(set(texts)) > 1
    last, scorer = result.metrics.iloc[-1], RougeScorer(["rougeL"])
    pairs = list(zip(references, texts, strict=True))
    assert last["test/exact_match"] == pytest.approx(
        np.mean([a.strip() == b.strip() for a, b in pairs])
    )
    if all(text.isascii() for text in texts):
        rouge = np.mean([scorer.score(*pair)["rougeL"].fmeasure for pair in pairs])
        assert last["test/rouge_l"] == pytest.approx(rouge)
    saved = pd.read_csv(result.folder / "generations.csv", keep_default_na=False)
    assert saved["reference"].tolist() == list(references)


@pytest.mark.parametrize("adapter", ["lora", "full"])
@pytest.mark.parametrize("name", ["like_gpt2", "like_llama", "like_qwen"])
def test_an_export_gives_the_loss_and_the_texts_of_prompts(language_flags, tiny, name, adapter):
    flags = {
        "pretrained": tiny(name),
        "text_prompt_template": r"{prompt}: {{{text}}}\n",
        "adapter": adapter,
    }
    result = fedopt.run(**language_flags | flags | WRITING, text_column="label")
    (model, tokenizer), rows, texts = opened(result), [], []
    for row in TEST.itertuples():
        prompt = f"{row.prompt}: {{{row.text}}}\n"
        given, ids = tokenizer([prompt, prompt + row.label + tokenizer.eos_token])["input_ids"]
        rows.append((ids, [-100] * len(given) + ids[len(given) :]))
        texts.append(generated(model, tokenizer, given))
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(
        loss_by_token(model, rows), rel=1e-5
    )
    assert_scores(result, TEST.drop(columns="label"), texts, TEST["label"])


@pytest.mark.parametrize("tokens", ["usual", "always_bos"])
@pytest.mark.parametrize("name", ["like_gpt2", "like_llama", "like_qwen"])
def test_an_export_gives_the_loss_of_plain_texts(language_flags, tiny, name, tokens):
    result = fedopt.run(**language_flags | {"pretrained": tiny(name), "text_tokens": tokens})
    model, tokenizer = opened(result)
    rows = [(ids, ids) for ids in tokenizer(list(TEST["text"] + tokenizer.eos_token))["input_ids"]]
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(
        loss_by_token(model, rows), rel=1e-5
    )


def test_a_run_from_before_the_flag_keeps_its_tokens(language_flags):
    whole = fedopt.run(**language_flags | {"text_tokens": "always_bos", "total_rounds": 3})
    old = fedopt.run(**language_flags, text_tokens="always_bos", experiment_name="old")
    manifest = json.loads((path := old.folder / "run.json").read_text())
    del manifest["settings"]["text_tokens"]
    path.write_text(json.dumps(manifest | {"format_version": 2}))
    assert fedopt.Result(old.folder).hparams["text_tokens"] == "always_bos"
    assert whole.metrics["eval/loss"][1] != fedopt.run(**language_flags).metrics["eval/loss"][1]


def test_a_space_at_the_prompts_end_is_the_answers(language_flags, tiny):
    flags = {"pretrained": tiny("like_gpt2"), "text_prompt_template": "{prompt} "} | WRITING
    result = fedopt.run(**language_flags | flags)
    (model, tokenizer), rows, texts = opened(result), [], []
    for row in TEST.itertuples():
        given, ids = tokenizer([row.prompt, f"{row.prompt} {row.text}<|end|>"])["input_ids"]
        rows.append((ids, [-100] * len(given) + ids[len(given) :]))
        texts.append(generated(model, tokenizer, given))
    loss = result.metrics["test/loss"].iloc[-1]
    assert loss == pytest.approx(loss_by_token(model, rows), rel=1e-5)
    assert_scores(result, TEST.drop(columns="text"), texts, TEST["text"])


@pytest.mark.parametrize("name", ["like_gpt2", "like_llama", "like_qwen"])
def test_generation_starts_from_the_tokens_that_training_gave(tiny, name):
    task = fedopt.tasks.get("text", pretrained=tiny(name), objective="language_model")
    encoding = task.encoding(task.snapshot())
    endings, texts = ("", " ", "  ", ":", "\n", "\n\n", " fo"), ("good", " good", "od", "\nx", "4")
    prompts = [f"the food{ending}" for ending in endings for _ in texts]
    answers = [*texts] * len(endings)
    rows, questions = encoding.rows(answers, prompts), encoding.questions(answers, prompts, 5)
    for row, question, prompt, answer in zip(rows, questions, prompts, answers, strict=True):
        assert row.ids[: row.scored[0][0]] == question.ids
        assert "".join(encoding.tokenizer.text_of(row.ids).split()) == "".join(
            (prompt + answer).split()
        )


def test_an_export_gives_the_loss_and_the_texts_of_chats(chat_flags):
    result = fedopt.run(
        **chat_flags
        | WRITING
        | {"adapter": "full", "total_rounds": 20, "client_learning_rate": 0.1}
    )
    model, tokenizer = opened(result)
    rows = [lora_loop.labelled_chat(tokenizer, messages) for messages in TEST_CHATS["messages"]]
    scored = tokenizer.decode([label for label in rows[0][1] if label != -100])
    assert scored == "good<|end|>food<|end|>"
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(
        loss_by_token(model, rows), rel=1e-5
    )
    asked = [messages[:-1] for messages in TEST_CHATS["messages"]]
    prompts = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)
    texts = [generated(model, tokenizer, ids) for ids in prompts]
    assert_scores(result, TEST_CHATS, texts, TEST["label"])
    assert result.metrics["test/exact_match"].iloc[-1] > 0 and "eval/rouge_l" not in result.metrics
    assert result.predict(asked)["prediction"].tolist() == texts
    assert all(map(str.startswith, texts, result.predict(asked, max_new_tokens=1)["prediction"]))


def test_an_export_gives_the_loss_and_the_texts_of_an_encoder_and_a_decoder(language_flags, tiny):
    flags = {"pretrained": tiny("t5"), "text_objective": "seq2seq", "text_prompt_column": "text"}
    result = fedopt.run(
        **language_flags | flags | WRITING | {"total_rounds": 6}, text_column="prompt"
    )
    model, tokenizer = opened(result, transformers.AutoModelForSeq2SeqLM)
    batch = tokenizer(list(TEST["text"]), text_target=list(TEST["prompt"]))
    rows = list(zip(batch["input_ids"], batch["labels"], strict=True))
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(
        loss_by_token(model, rows), rel=1e-5
    )
    assert result.metrics["test/loss"].iloc[-1] < result.metrics["eval/loss"][0]
    texts = [generated(model, tokenizer, ids) for ids, _ in rows]
    assert_scores(result, TEST[["text"]], texts, TEST["prompt"])


def test_three_rounds_on_chats_equal_a_loop_written_by_hand(chat_flags):
    flags = chat_flags | lora.FLAGS | lora.CHAT | {"total_rounds": 3, "client_batch_size": 4}
    loop, starting = lora_loop.ChatLoop(flags["pretrained"], 0, 4), network_of(flags).weights
    for name, weight in loop.shared.items():
        weight.copy_(torch.tensor(starting[our_name(name)]))
    for cohort in lora.plan_of(flags)["cohorts"]:
        loop.round(cohort)
    result = fedopt.run(**flags)
    for name, weight in loop.shared.items():
        assert_allclose(result.params[our_name(name)], weight, atol=1e-5, err_msg=name)
        assert abs(weight.numpy() - starting[our_name(name)]).max() > 1e-3, name


def test_chats_are_the_same_in_every_form_of_file(chat_flags):
    flags = chat_flags | {"total_rounds": 1}
    expected = fedopt.run(**flags).metrics["test/loss"][1]
    CHATS.to_parquet("chats.parquet")
    CHATS.assign(messages=CHATS["messages"].map(json.dumps)).to_csv("chats.csv", index=False)
    Path("sites").mkdir()
    for client, rows in CHATS.groupby("client"):
        rows.to_json(f"sites/{client}.json", orient="records", indent=2)
    for path in ("chats.parquet", "chats.csv", "sites"):
        assert fedopt.run(**flags | {"data_path": path}).metrics["test/loss"][1] == expected
    del flags["data_path"]
    assert fedopt.run(data=CHATS, **flags).metrics["test/loss"][1] == expected


def test_columns_become_a_chat_of_one_turn(chat_flags):
    one_turn = CHATS.assign(messages=CHATS["messages"].map(lambda messages: messages[-2:]))
    one_turn.to_json("chats.jsonl", orient="records", lines=True)
    of_columns = {"data_path": "texts.csv", "text_column": "label", "text_prompt_column": "text"}
    first, second = (fedopt.run(**chat_flags | WRITING | flags) for flags in ({}, of_columns))
    assert_same_run(first, second)


def test_evaluations_generate_when_asked_and_the_run_resumes_exactly(chat_flags):
    flags = chat_flags | WRITING | {"validation_fraction": 0.3, "keep_best": "eval/rouge_l"}
    result = fedopt.run(**flags)
    assert result.metrics[["eval/rouge_l", "eval/exact_match"]].notna().all(axis=None)
    fedopt.run(**flags | {"total_rounds": 1}, experiment_name="resumed", threads=1)
    assert_same_run(fedopt.run(**flags, experiment_name="resumed"), result)


@pytest.mark.parametrize("method", [{}, {"finetune_epochs": 1}], ids=str)
def test_an_interrupted_test_goes_on_with_the_same_generations(chat_flags, method, monkeypatch):
    flags = chat_flags | WRITING | method
    whole = fedopt.run(**flags)

    def interrupt(self, clients, total):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, "_tested", interrupt)
        fedopt.run(**flags, experiment_name="cut")
    assert_same_run(resumed := fedopt.run(**flags, experiment_name="cut"), whole)
    assert len({(run.folder / "generations.csv").read_text() for run in (whole, resumed)}) == 1
    assert ("test/rouge_l_global" in whole.metrics) == bool(method)


def test_a_private_run_saves_none_of_the_clients_texts(chat_flags):
    result = fedopt.run(
        **chat_flags | WRITING, clip_norm=1, dp_noise_multiplier=1, dp_unit="example"
    )
    assert "test/rouge_l" in result.metrics and not (result.folder / "generations.csv").exists()


USER, ANSWER = {"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([USER, {"role": "bot", "content": "a"}], "has the role 'bot'"),
        ([USER, USER], "has no turn of the assistant"),
        ([ANSWER], "begins with the assistant"),
        ([{"from": "human", "value": "a"}], "has a message without the texts `role` and `content`"),
        ([USER, ANSWER | {"weight": 0}], "has a message with `weight`"),
        ("one two", "holds no list of messages"),
        (
            [USER | {"content": "one " * 200}, ANSWER],
            "has 2.. tokens.*wholly cut off.*--text_max_tokens",
        ),
    ],
)
def test_a_bad_chat_is_named_by_its_row(chat_flags, messages, message):
    lines = Path("chats.jsonl").read_text().splitlines()
    lines[1] = json.dumps(json.loads(lines[1]) | {"messages": None})
    lines[4] = json.dumps(json.loads(lines[4]) | {"messages": messages})
    Path("chats.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match=rf"In chats\.jsonl, row 5 {message}"):
        fedopt.run(**chat_flags)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "--pretrained .* has no chat template"),
        (models.CHAT_TEMPLATE.replace("<|end|>", ""), "ends no answer with a token"),
        (
            "{{ raise_exception('No.') if messages[0].role == 'system' }}" + models.CHAT_TEMPLATE,
            "row 1 is refused by .*: No",
        ),
        ("{{ messages | length }}" + models.CHAT_TEMPLATE, "row 1 .* writes anew"),
    ],
)
def test_a_template_that_will_not_do_is_refused(chat_flags, template, message):
    path = Path(shutil.copytree(chat_flags["pretrained"], "model"), "chat_template.jinja")
    path.write_text(template) if template else path.unlink()
    with pytest.raises(InputError, match=message):
        fedopt.run(**chat_flags | {"pretrained": "model"})
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text_prompt_template": "{promt}"}, "field 1 is 'promt'.*Did you mean prompt"),
        ({"text_prompt_template": "{prompt.__class__}"}, "is no column"),
        ({"text_prompt_template": "{prompt} }"}, "has a stray }"),
        ({"text_prompt_template": "Say"}, "names no column"),
        ({"text_objective": "seq2seq"}, "--text_prompt_column is required"),
        ({"text_objective": "seq2seq", "text_prompt_column": "prompt"}, "one sequence to another"),
        ({"metrics": "rouge_l"}, "needs prompts or chats"),
        ({"max_new_tokens": 3}, "no prompt to answer"),
        ({"metrics": "rouge_l", "text_prompt_column": "prompt"}, "--max_new_tokens is 64, but"),
    ],
)
def test_flags_that_will_not_do_are_refused(language_flags, changes, message):
    with pytest.raises(InputError, match=message):
        fedopt.run(**language_flags | changes)
    assert not Path("runs").exists()


def test_a_cell_is_never_read_as_a_template():
    cells = [np.array([r"{b}\n"], object), np.array(["%s"], object)]
    assert Template.parse(r"{a}\n\\n{b}").filled(cells).tolist() == ["{b}\\n\n\\n%s"]


def test_rouge_counts_the_words_of_any_script():
    assert answers.rouge_l("Привет, большой мир", "привет мир") == pytest.approx(0.8)
    assert answers.rouge_l("我爱你", "我恨你") == pytest.approx(2 / 3)
    assert answers.rouge_l("नमस्ते दुनिया", "नमस्ते") == pytest.approx(2 / 3)


def test_a_huge_text_is_cut_before_it_is_tokenized(language_flags, tiny, monkeypatch):
    table = models.texts()
    table.loc[5, ["text", "prompt"]] = "one two " * 100_000
    table.to_csv("texts.csv", index=False)
    longest, call = [], transformers.PreTrainedTokenizerFast.__call__

    def noting(self, text=None, **options):
        longest.append(max(map(len, text)))
        return call(self, text, **options)

    monkeypatch.setattr(transformers.PreTrainedTokenizerFast, "__call__", noting)
    fedopt.run(**language_flags | {"pretrained": tiny("like_gpt2")}, text_prompt_column="prompt")
    assert 128 < max(longest) <= 2 * 128 * 32


@pytest.mark.parametrize("objective", ["chat", "classification"])
def test_a_base_in_bfloat16_takes_two_bytes_and_trains_alike(chat_flags, flags, objective):
    flags = (chat_flags if objective == "chat" else flags) | {"precision": "bfloat16"}
    network = network_of(flags)
    assert {w.itemsize for w in network.frozen.values() if w.dtype.kind != "i"} == {2}
    assert {w.dtype for w in network.weights.values()} == {np.dtype(np.float32)}
    half, exact = fedopt.run(**flags), fedopt.run(**flags | {"precision": "float32"})
    assert_allclose(half.metrics["eval/loss"], exact.metrics["eval/loss"], rtol=0.03)
    assert (half.export("out") / "adapter_model.safetensors").exists()
    assert len(half.predict(TEST_CHATS if objective == "chat" else TEST)) == len(TEST)

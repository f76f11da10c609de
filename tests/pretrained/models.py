"""Tiny models of real architectures, made from their configs; and data for them."""

import numpy as np
import pandas as pd
import PIL.Image
import tokenizers
import torch
import transformers

TOPICS = {
    "food": ["bread", "soup", "rice"],
    "sport": ["goal", "race", "team"],
    "weather": ["rain", "wind", "sun"],
}
WORDS = ["the", "a", "is", "good", "bad", "one", "two", "three", "four"]
WORDS += [word for words in TOPICS.values() for word in words]
VOCABULARY = ["<pad>", "<unk>", "<s>", "</s>", *WORDS]
COLOURS = {"blue": (0, 0, 200), "green": (0, 200, 0), "red": (200, 0, 0)}
POSITIONS = 24

_LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
_TEXT = _LAYERS | {"vocab_size": len(VOCABULARY), "max_position_embeddings": POSITIONS}
_DECODER = _TEXT | {"bos_token_id": 2, "eos_token_id": 3}
_BERT = _TEXT | {"intermediate_size": 32}
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_LLAMA = {"intermediate_size": 32, "tie_word_embeddings": True, "num_key_value_heads": 1}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}
_T5 |= {
    "vocab_size": len(VOCABULARY),
    "pad_token_id": 0,
    "eos_token_id": 3,
    "decoder_start_token_id": 0,
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_BYTE_LEVEL = {
    "like_gpt2": ("gpt2", {"bos_token": "<|end|>"}),
    "like_llama": ("llama", {"bos_token": "<|start|>", "add_bos_token": True}),
    "like_qwen": ("llama", {"chat_template": CHAT_TEMPLATE}),
}
"""Tokenizers whose tokens span spaces. GPT-2's has a BOS token and adds none; Qwen's has none."""
_ARCHITECTURES = {
    "bert": ("bert", _BERT | _NO_DROPOUT),
    "bert_with_dropout": ("bert", _BERT),
    "roberta": ("roberta", _BERT | {"pad_token_id": 0}),
    "mpnet": ("mpnet", _BERT),
    "convbert": ("convbert", _BERT | {"embedding_size": 16, "conv_kernel_size": 3}),
    "distilbert": ("distilbert", _TEXT | {"hidden_dim": 32}),
    "gpt2": ("gpt2", _DECODER | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "llama": ("llama", _DECODER | _LLAMA),
    "t5": ("t5", _T5),
    "vit": ("vit", _LAYERS | {"intermediate_size": 32, "image_size": 16, "patch_size": 8}),
    "resnet": ("resnet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
}


def _tokenizer(is_decoder):
    """A decoder's has no padding and adds no marks, like GPT-2's."""
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(VOCABULARY)}, "<unk>")
    core = tokenizers.Tokenizer(words)
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    marks = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    if not is_decoder:
        marks["pad_token"] = "<pad>"
        core.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 3)]
        )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **marks)


def _byte_level(options):
    core = tokenizers.ByteLevelBPETokenizer()
    corpus = [*texts()["text"], *(f"{role}\n" for role in ("system", "user", "assistant"))] * 3
    core.train_from_iterator(
        corpus, 400, show_progress=False, special_tokens=["<|start|>", "<|end|>"]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(core.to_str()),
        eos_token="<|end|>",
        **options,
    )


def save(name, folder):
    like, options = _BYTE_LEVEL.get(name, (name, None))
    model_type, sizes = _ARCHITECTURES[like]
    is_decoder = model_type in ("gpt2", "llama")
    tokenizer = _tokenizer(is_decoder) if options is None else _byte_level(options)
    if options is not None:
        sizes = sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": 128}
        sizes |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    kind = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel
    kind = transformers.AutoModelForSeq2SeqLM if model_type == "t5" else kind
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(folder)
    if "vocab_size" in sizes:
        tokenizer.save_pretrained(folder)
    else:
        transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)


def texts():
    """Three clients of different sizes. A text's last word tells its topic."""
    draws, rows = np.random.default_rng(0), []
    for client, size in (("ann", 9), ("bob", 12), ("cat", 7)):
        for number in range(size):
            label = list(TOPICS)[number % 3]
            words = [*draws.choice(WORDS[:9], draws.integers(9)), draws.choice(TOPICS[label])]
            prompt = " ".join(draws.choice(WORDS[:9], draws.integers(1, 4)))
            rows.append((client, " ".join(words), prompt, label, "test" if number < 3 else "train"))
    return pd.DataFrame(rows, columns=["client", "text", "prompt", "label", "split"])


def chats():
    """The same rows, of which every third has a system's message and two turns."""
    rows = texts()

    def messages(row):
        said = [("user", row.text), ("assistant", row.label)]
        more = [("system", "one"), ("user", row.prompt), ("assistant", "good")] * (
            row.Index % 3 == 0
        )
        return [{"role": role, "content": content} for role, content in more + said]

    return rows[["client", "split"]].assign(messages=list(map(messages, rows.itertuples())))


def save_images(root):
    """Noisy colours in several sizes, in a folder for each."""
    draws = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(10):
            pixels = colour + draws.integers(55, size=(20 + number, 24, 3))
            PIL.Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")

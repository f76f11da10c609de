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
_ARCHITECTURES = {
    "bert": ("bert", _BERT | _NO_DROPOUT),
    "bert_with_dropout": ("bert", _BERT),
    "roberta": ("roberta", _BERT | {"pad_token_id": 0}),
    "mpnet": ("mpnet", _BERT),
    "convbert": ("convbert", _BERT | {"embedding_size": 16, "conv_kernel_size": 3}),
    "distilbert": ("distilbert", _TEXT | {"hidden_dim": 32}),
    "gpt2": ("gpt2", _DECODER | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "llama": ("llama", _DECODER | _LLAMA),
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


def save(name, folder):
    model_type, sizes = _ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    is_decoder = model_type in ("gpt2", "llama")
    kind = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(folder)
    if "vocab_size" in sizes:
        _tokenizer(is_decoder).save_pretrained(folder)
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


def save_images(root):
    """Noisy colours in several sizes, in a folder for each."""
    draws = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(10):
            pixels = colour + draws.integers(55, size=(20 + number, 24, 3))
            PIL.Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")

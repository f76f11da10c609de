"""Loads a pretrained model, and finds out which of its weights are new."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import transformers

from fedopt.data.io.hub import Snapshot
from fedopt.data.spelling import some_of
from fedopt.engines.torch.draws import seeded_draws
from fedopt.engines.torch.runtime import one_thread
from fedopt.interop.huggingface import Objective, Tuning
from fedopt.interop.huggingface.opening import config_of, first_line, opened, quietly
from fedopt.interop.huggingface.preprocessing import ImageProcessor, PretrainedTokenizer
from fedopt.interop.torch.module import named_weights
from fedopt.machine import GIB, total_memory
from fedopt.rounds.rows import ALIGNMENT
from fedopt.xp.torch import torch

_KINDS = {
    "texts": ("SequenceClassification", "SEQUENCE_CLASSIFICATION", "classify texts"),
    "language": ("CausalLM", "CAUSAL_LM", "be a causal language model"),
    "chat": ("CausalLM", "CAUSAL_LM", "be a causal language model"),
    "seq2seq": ("Seq2SeqLM", "SEQ_TO_SEQ_CAUSAL_LM", "map one sequence to another"),
    "images": ("ImageClassification", "IMAGE_CLASSIFICATION", "classify images"),
}
_COPIES_OF_TRAINED_WEIGHTS = 5
"""The start, the server's, and one client's with its gradient and its update."""
_USUAL_DEVIATION = 0.02


@dataclass(frozen=True)
class Base:
    """A model as it was loaded. It is never changed, and its copies share its tensors."""

    snapshot: Snapshot
    objective: Objective
    module: Any
    preprocessor: PretrainedTokenizer | ImageProcessor
    head: tuple[str, ...]
    """The layers that a classifier has on top of the pretrained ones."""
    new: tuple[str, ...]
    """The weights that the files do not give."""
    adds_bos: bool = False

    def copy(self) -> Any:
        """With new weights from PyTorch's generator, as Transformers draws most heads."""
        weights, _ = named_weights(self.module)
        deviation = getattr(self.module.config, "initializer_range", None) or _USUAL_DEVIATION
        shared = {}
        for name, weight in weights.items():
            values = weight.detach()
            if name in self.new and weight.ndim > 1:
                values = torch.randn_like(values) * deviation
            elif name in self.new and name.endswith("bias"):
                values = torch.zeros_like(values)
            is_parameter = isinstance(weight, torch.nn.Parameter)
            shared[id(weight)] = torch.nn.Parameter(values) if is_parameter else values
        return copy.deepcopy(self.module, shared)


def is_within(name: str, layers: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{layer}.") for layer in layers)


def _outline(snapshot: Snapshot, kind: Any, config: Any) -> Any:
    """The model without its memory. Naming the attention keeps a config from fetching a kernel."""
    with quietly(), torch.device("meta"):
        for attention in ("sdpa", "eager"):
            try:
                return kind.from_config(
                    copy.deepcopy(config), attn_implementation=attention, trust_remote_code=False
                )
            except (ValueError, ImportError) as error:
                failure = error
    raise snapshot.error(f"which cannot be built: {first_line(failure)}") from failure


def _check_room(snapshot: Snapshot, outline: Any, dtype: Any, trains_all: bool) -> None:
    weights = sum(weight.numel() for weight in outline.parameters())
    needed = dtype.itemsize * weights * (_COPIES_OF_TRAINED_WEIGHTS if trains_all else 1)
    if needed > (room := total_memory()):
        advice = "Use --adapter=lora, or a smaller model" if trains_all else "Use a smaller model"
        raise snapshot.error(
            f"whose {weights:,} weights need at least {needed / GIB:,.1f} GiB. This machine has "
            f"{room / GIB:,.1f} GiB. {advice}."
        )


def _head_of(module: Any, absent: Collection[str]) -> tuple[str, ...]:
    """What lies outside the body, and a pooling layer that was saved without its weights."""
    outside = [
        name
        for name, layer in module.named_children()
        if layer is not module.base_model and next(layer.parameters(), None) is not None
    ]
    pooling = {name.rpartition(".")[0] for name in absent if ".pooler." in name}
    return (*sorted(pooling), *outside)


def _last_layer(module: Any, head: Collection[str]) -> list[str]:
    layers = [
        name
        for name, layer in module.named_modules()
        if is_within(name, head) and getattr(layer, "out_features", 0) == module.config.num_labels
    ]
    return [name for name, _ in module.named_parameters() if is_within(name, layers[-1:])]


def _configure(config: Any, classes: Sequence[str], preprocessor: object) -> None:
    if classes:
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: number for number, name in enumerate(classes)}
        config.problem_type = "single_label_classification"
    if isinstance(preprocessor, PretrainedTokenizer):
        # A decoder finds a text's last token by this.
        config.get_text_config().pad_token_id = preprocessor.padding


def _greedy(own: Any, tokenizer: Any, objective: Objective) -> Any:
    """Of the model's settings only its special tokens, and the end that training teaches."""
    taught = tokenizer.end_of_turn() if objective == "chat" else tokenizer.marks()[1]
    known = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
    starts = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")
    return transformers.GenerationConfig(
        do_sample=False,
        eos_token_id=sorted({taught, *known} - {None}),
        pad_token_id=tokenizer.padding,
        **{name: getattr(own, name) for name in starts},
    )


def _align(module: Any) -> None:
    """Else the engine would make aligned copies, and these would stay beside them."""
    for weight in named_weights(module)[0].values():
        if weight.data_ptr() % ALIGNMENT or not weight.is_contiguous():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)


def load(snapshot: Snapshot, objective: Objective, classes: Sequence[str], tuning: Tuning) -> Base:
    """Whatever can be refused is refused before the weights are downloaded."""
    name, mapping, purpose = _KINDS[objective]
    kind, config = getattr(transformers, f"AutoModelFor{name}"), config_of(snapshot)
    if type(config) not in getattr(transformers, f"MODEL_FOR_{mapping}_MAPPING"):
        raise snapshot.error(f"a model of the type {config.model_type}, which cannot {purpose}.")
    if getattr(config, "quantization_config", None):
        raise snapshot.error("which is quantized. Name the model that it was made from.")
    preprocessor = (ImageProcessor if objective == "images" else PretrainedTokenizer)(snapshot)
    has_these_classes = config.id2label == dict(enumerate(classes))
    _configure(config, classes, preprocessor)
    outline = _outline(snapshot, kind, config)
    dtype = getattr(torch, tuning.pretrained_dtype)
    _check_room(snapshot, outline, dtype, tuning.adapter == "full")
    snapshot.weight_files()
    with seeded_draws(0), one_thread():
        module, report = opened(
            kind,
            snapshot,
            "weights",
            config=config,
            dtype=dtype,
            attn_implementation=outline.config._attn_implementation,
            use_safetensors=True,
            use_kernels=False,  # They are code from the hub.
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        _align(module)
    if objective not in ("texts", "images"):
        module.generation_config = _greedy(module.generation_config, preprocessor, objective)
    new = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    head = _head_of(module, new) if classes else ()
    if lacking := sorted(name for name in new if not is_within(name, head)):
        raise snapshot.error(
            f"which cannot {purpose}: its files lack {len(lacking):,} of the weights, or have "
            f"them in other shapes ({some_of(lacking, 3)})."
        )
    if classes and not has_these_classes:
        new.update(_last_layer(module, head))
    return Base(snapshot, objective, module, preprocessor, head, tuple(sorted(new)))

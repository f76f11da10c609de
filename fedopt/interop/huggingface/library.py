"""All that a task asks of Hugging Face's libraries."""

import dataclasses
from collections.abc import Sequence

from fedopt.data.io.hub import Snapshot
from fedopt.interop.huggingface import Objective, Tuning, loading, preprocessing
from fedopt.interop.huggingface.model import PretrainedLanguageModel, PretrainedModel

tokenizer = preprocessing.PretrainedTokenizer
image_processor = preprocessing.ImageProcessor


def model(
    snapshot: Snapshot,
    tuning: Tuning,
    objective: Objective,
    classes: Sequence[str],
    adds_bos: bool = False,
) -> PretrainedModel:
    """With `adds_bos`, every row began with that token, so an exported tokenizer must add it."""
    base = dataclasses.replace(
        loading.load(snapshot, objective, classes, tuning), adds_bos=adds_bos
    )
    kind = PretrainedModel if objective in ("texts", "images") else PretrainedLanguageModel
    return kind(base, tuning)

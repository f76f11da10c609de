"""All that a task asks of Hugging Face's libraries."""

from collections.abc import Sequence

from fedopt.data.io.hub import Snapshot
from fedopt.interop.huggingface import Objective, Tuning, loading, preprocessing
from fedopt.interop.huggingface.model import PretrainedLanguageModel, PretrainedModel

tokenizer = preprocessing.PretrainedTokenizer
image_processor = preprocessing.ImageProcessor


def model(
    snapshot: Snapshot, tuning: Tuning, objective: Objective, classes: Sequence[str]
) -> PretrainedModel:
    kind = PretrainedLanguageModel if objective == "language" else PretrainedModel
    return kind(loading.load(snapshot, objective, classes, tuning.adapter == "full"), tuning)

"""All that a task asks of Hugging Face's libraries: see `fedopt.tasks.pretrained.Library`."""

from collections.abc import Sequence

from fedopt.data.hub import Snapshot
from fedopt.interop.huggingface import loading, preprocessing
from fedopt.interop.huggingface.model import LanguageModel, PretrainedModel
from fedopt.tasks.pretrained import FineTuning, Objective

tokenizer = preprocessing.Tokenizer
image_processor = preprocessing.ImageProcessor


def model(
    snapshot: Snapshot, task: FineTuning, objective: Objective, classes: Sequence[str]
) -> PretrainedModel:
    kind = LanguageModel if objective == "language" else PretrainedModel
    return kind(loading.load(snapshot, objective, classes, task.adapter == "full"), task)

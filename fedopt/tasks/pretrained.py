"""What the tasks that fine-tune a Hugging Face model share."""

import importlib.util
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedopt.data.io.hub import Snapshot, snapshot_of
from fedopt.errors import InputError, SettingError
from fedopt.interop.huggingface import Tuning
from fedopt.settings import setting
from fedopt.tasks.base import Task

if TYPE_CHECKING:
    from PIL.Image import Image

ImageProcessor = Callable[[Sequence["Image"]], dict[str, np.ndarray]]

_EXTRA = ("torch", "transformers", "peft", "safetensors", "huggingface_hub")
_LORA_FLAGS = (
    "lora_rank",
    "lora_alpha",
    "lora_targets",
    "lora_dropout",
    "lora_aggregation",
    "client_lora_ranks",
)


@dataclass(frozen=True, kw_only=True)
class FineTuning(Task):
    """A task that can start from a pretrained model. Such tasks share these flags."""

    pretrained: str | None = setting(
        None, "A Hugging Face model to fine-tune: its name, or a folder.", flag="pretrained"
    )
    pretrained_revision: str | None = setting(
        None, "Its branch, tag or commit; by default main.", flag="pretrained_revision"
    )
    adapter: Literal["lora", "head", "full"] = setting(
        "lora",
        "What is trained of it: LoRA and a new head, that head alone, or every weight.",
        flag="adapter",
        role="method",
    )
    lora_rank: int = setting(
        8, "r, the rank of each update.", at_least=1, at_most=4096, flag="lora_rank", role="method"
    )
    lora_alpha: float = setting(
        16.0, "An update is scaled by alpha / r.", above=0, flag="lora_alpha", role="tuning"
    )
    lora_targets: tuple[str, ...] = setting(
        (),
        "The layers that get an update, or all-linear; by default PEFT's for the architecture.",
        flag="lora_targets",
        role="method",
    )
    lora_dropout: float = setting(
        0.0, "On an update's inputs.", at_least=0, below=1, flag="lora_dropout", role="tuning"
    )
    lora_aggregation: Literal["factors", "svd"] = setting(
        "factors",
        "Average A and B each by itself; or their products, with an SVD, as FlexLoRA does.",
        flag="lora_aggregation",
        role="method",
    )
    client_lora_ranks: str | None = setting(
        None,
        "Ranks such as 4,8,16, dealt to the clients in turn. The server has the largest.",
        flag="client_lora_ranks",
        role="method",
    )
    pretrained_dtype: Literal["float32", "bfloat16"] = setting(
        "float32",
        "In which its frozen weights are held; by default that of --precision.",
        flag="pretrained_dtype",
        role="method",
    )

    def validate(self) -> None:
        if self.client_lora_ranks is not None:
            if not re.fullmatch(r" *[1-9]\d{0,3} *(, *[1-9]\d{0,3} *)*", self.client_lora_ranks):
                problem = (
                    f"must be ranks below 10,000, as in 4,8,16, not {self.client_lora_ranks!r}."
                )
                raise SettingError("client_lora_ranks", problem)
            if self.lora_aggregation != "svd":
                problem = "is factors, but those of --client_lora_ranks differ in shape. Drop it."
                raise SettingError("lora_aggregation", problem)
        for name in ("pretrained", "pretrained_revision"):
            if getattr(self, name) == "":
                raise SettingError(name, "is empty.")

    @classmethod
    def defaults_for(cls, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        own = {"lora_aggregation": "svd"} if flags.get("client_lora_ranks") else {}
        own |= {"pretrained_dtype": "bfloat16"} if flags.get("precision") == "bfloat16" else {}
        return {**own, **cls.defaults}

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        if flags.get("pretrained") is None:
            unused = ("pretrained_revision", "adapter", "pretrained_dtype", *_LORA_FLAGS)
            return dict.fromkeys(unused, "no model is named. Set --pretrained too.")
        ignored = dict.fromkeys(
            ("model", "client_model"), "--pretrained names the model. Drop one."
        )
        if (adapter := flags.get("adapter")) in ("head", "full"):
            ignored |= dict.fromkeys(_LORA_FLAGS, f"--adapter is {adapter}. Drop one.")
        elif flags.get("client_lora_ranks"):
            ignored["lora_rank"] = "so is --client_lora_ranks. Drop one."
        if adapter == "full" or flags.get("precision") != "bfloat16":
            ignored["pretrained_dtype"] = "it is for an adapter with --precision=bfloat16. Drop it."
        return ignored

    @property
    def lora_ranks(self) -> tuple[int, ...]:
        if self.lora_aggregation != "svd":
            return ()
        return tuple(map(int, (self.client_lora_ranks or str(self.lora_rank)).split(",")))

    @property
    def tuning(self) -> Tuning:
        tuning = Tuning(*(getattr(self, name) for name in Tuning._fields))
        return tuning._replace(lora_rank=max(self.lora_ranks, default=self.lora_rank))

    def snapshot(self) -> Snapshot:
        """The files that --pretrained names today."""
        assert self.pretrained is not None
        return snapshot(self.pretrained, self.pretrained_revision)


def is_pretrained(task: Task) -> bool:
    return isinstance(task, FineTuning) and task.pretrained is not None


def _require_extra() -> None:
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"--pretrained needs {missing[0]}, which is not installed. "
            "Run: pip install 'fedopt[huggingface]'"
        )


def snapshot(name: str, revision: str | None) -> Snapshot:
    _require_extra()
    return snapshot_of(name, revision)


def library() -> Any:
    """This imports PyTorch and Transformers, which takes seconds."""
    _require_extra()
    from fedopt.interop.huggingface import library

    return library

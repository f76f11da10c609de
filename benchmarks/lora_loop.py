"""Federated LoRA as one writes it by hand around Transformers and PEFT.

It is the rival in `benchmarks.lora`, and what the tests compare fedopt's weights with.
"""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import peft
import torch
import transformers

Client = tuple[Sequence[str], Sequence[int]]
"""Texts and their classes, in the order in which they are trained on."""


class Loop:
    """Clients take turns on one model, with SGD. The server applies their mean with Adam."""

    def __init__(self, name: str, classes: int, batch_size: int = 8) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model, self.batch_size = self._adapted(name, classes), batch_size
        self.trained = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        self.shared = {n: w.detach().clone() for n, w in self.trained.items()}
        self.server = torch.optim.Adam(self.shared.values(), 0.01, (0.9, 0.99))
        self.rounds = 0

    def _adapted(self, name: str, classes: int) -> torch.nn.Module:
        base = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, num_labels=classes, use_kernels=False
        )
        return peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))

    def _loss(self, texts: Sequence[str], labels: Sequence[int]) -> torch.Tensor:
        batch = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        return self.model(**batch, labels=torch.tensor(labels)).loss

    def _train(self, texts: Sequence[str], labels: Sequence[int]) -> float:
        self.model.load_state_dict(self.shared, strict=False)
        optimizer, total = torch.optim.SGD(self.trained.values(), 0.3), 0.0
        for start in range(0, len(texts), self.batch_size):
            rows = slice(start, start + self.batch_size)
            loss = self._loss(texts[rows], labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(labels[rows])
        return total

    def round(self, cohort: Iterable[Client]) -> float:
        """Returns the mean training loss."""
        self.model.train()
        sums = {name: torch.zeros_like(weight) for name, weight in self.shared.items()}
        rows, loss = 0, 0.0
        for texts, labels in cohort:
            loss += self._train(texts, labels)
            rows += len(texts)
            for name, weight in self.trained.items():
                sums[name].add_(self.shared[name] - weight.detach(), alpha=len(texts))
        for name, weight in self.shared.items():
            weight.grad = sums[name] / rows
        self.rounds += 1
        # PyTorch adds ε after the bias correction; fedopt, like Keras, before it.
        self.server.param_groups[0]["eps"] = 1e-3 / (1 - 0.99**self.rounds) ** 0.5
        self.server.step()
        return loss / rows


def labelled_chat(tokenizer: Any, messages: list[dict[str, str]]) -> tuple[list[int], list[int]]:
    """Its tokens, and as labels only the assistant's, with each turn's EOS token."""

    def ids_of(some: list[dict[str, str]], **options: bool) -> list[int]:
        return tokenizer.apply_chat_template(some, return_dict=False, **options)

    ids = ids_of(messages)
    labels = [-100] * len(ids)
    for turn in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
        start = len(ids_of(messages[:turn], add_generation_prompt=True))
        stop = ids.index(tokenizer.eos_token_id, start) + 1
        labels[start:stop] = ids[start:stop]
    return ids, labels


class ChatLoop(Loop):
    """Its texts are lists of messages in JSON, which it tokenizes once."""

    def _adapted(self, name: str, classes: int) -> torch.nn.Module:
        self._labelled = functools.cache(
            lambda text: labelled_chat(self.tokenizer, json.loads(text))
        )
        base = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, use_kernels=False
        )
        return peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16))

    def _loss(self, texts: Sequence[str], labels: Sequence[int]) -> torch.Tensor:
        rows = [self._labelled(text) for text in texts]
        width = max(len(ids) for ids, _ in rows)

        def padded(values: list[list[int]], filler: int) -> torch.Tensor:
            return torch.tensor([row + [filler] * (width - len(row)) for row in values])

        return self.model(
            input_ids=padded([ids for ids, _ in rows], 0),
            attention_mask=padded([[1] * len(ids) for ids, _ in rows], 0),
            labels=padded([wanted for _, wanted in rows], -100),
            use_cache=False,
        ).loss

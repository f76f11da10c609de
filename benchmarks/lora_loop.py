"""Federated LoRA as one writes it by hand around Transformers and PEFT.

It is the rival in `benchmarks.lora`, and what the tests compare fedopt's weights with.
"""

from collections.abc import Iterable, Sequence

import peft
import torch
import transformers

Client = tuple[Sequence[str], Sequence[int]]
"""Texts and their classes, in the order in which they are trained on."""


class Loop:
    """Clients take turns on one model, with SGD. The server applies their mean with Adam."""

    def __init__(self, name: str, classes: int, batch_size: int = 8) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        base = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, num_labels=classes, use_kernels=False
        )
        lora = peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16)
        self.model, self.batch_size = peft.get_peft_model(base, lora), batch_size
        self.trained = {n: w for n, w in self.model.named_parameters() if w.requires_grad}
        self.shared = {n: w.detach().clone() for n, w in self.trained.items()}
        self.server = torch.optim.Adam(self.shared.values(), 0.01, (0.9, 0.99))
        self.rounds = 0

    def _train(self, texts: Sequence[str], labels: Sequence[int]) -> float:
        self.model.load_state_dict(self.shared, strict=False)
        optimizer, total = torch.optim.SGD(self.trained.values(), 0.3), 0.0
        for start in range(0, len(texts), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = self.tokenizer(
                list(texts[rows]), padding=True, truncation=True, return_tensors="pt"
            )
            loss = self.model(**batch, labels=torch.tensor(labels[rows])).loss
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

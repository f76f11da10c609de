"""The one `Dataset` that every contender loads in the workloads that end in `_dataset`."""

import numpy as np
import torch
from torch.utils.data import Dataset


class Augmented(Dataset):
    """A random crop of the padded image, and a random flip."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        padded = torch.nn.functional.pad(torch.from_numpy(self.images[index]) / 255, (4, 4, 4, 4))
        top, left = torch.randint(9, (2,)).tolist()
        image = padded[top : top + 28, left : left + 28]
        return image.flip(1) if torch.rand(()) < 0.5 else image, int(self.labels[index])

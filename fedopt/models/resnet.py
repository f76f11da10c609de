"""The CIFAR-100 benchmark's pre-activation ResNets, with group norm and no strides in a stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers
from fedopt.models.base import Arrays, Classifier
from fedopt.models.layers import dense, group_norm

_BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_FIRST_WITH_BOTTLENECKS = 50
_STEM = (7, 7, 3, 64)
_WEIGHT_DECAY = 1e-4


class _Layer(NamedTuple):
    """A convolution, and the name of the norm that goes with it."""

    conv: str
    kernel: initializers.Shape
    norm: str | None


class _Block(NamedTuple):
    layers: list[_Layer]
    shortcut: _Layer | None


@dataclass(frozen=True)
class ResNet(Classifier):
    """A ResNet of depth 18, 34, 50, 101 or 152, for colour images of up to about 32×32."""

    depth: int
    classes: int

    def _blocks(self) -> Iterator[_Block]:
        channels = _STEM[-1]
        for stage, blocks in enumerate(_BLOCKS_BY_DEPTH[self.depth], 1):
            width = 32 * 2**stage
            convs = [(3, width), (3, width)]
            if self.depth >= _FIRST_WITH_BOTTLENECKS:
                convs = [(1, width), (3, width), (1, 4 * width)]
            for block in range(1, blocks + 1):
                name, entering, layers = f"stage_{stage}/block_{block}", channels, []
                for number, (side, filters) in enumerate(convs, 1):
                    # The stem has just normalized what the very first convolution reads.
                    norm = None if stage == block == number == 1 else f"{name}/norm_{number}"
                    kernel = (side, side, channels, filters)
                    layers.append(_Layer(f"{name}/conv_{number}", kernel, norm))
                    channels = filters
                kernel = (1, 1, entering, channels)
                shortcut = _Layer(f"{name}/shortcut_conv", kernel, f"{name}/shortcut_norm")
                yield _Block(layers, None if entering == channels else shortcut)

    def shapes(self) -> dict[str, initializers.Shape]:
        """Every weight's shape, without drawing any."""
        shapes: dict[str, initializers.Shape] = {}

        def add(layer: _Layer, normalized: int) -> None:
            shapes[f"{layer.conv}/kernel"] = layer.kernel
            if layer.norm:
                shapes[f"{layer.norm}/gamma"] = shapes[f"{layer.norm}/beta"] = (normalized,)

        add(_Layer("stem/conv", _STEM, "stem/norm"), _STEM[3])
        for layers, shortcut in self._blocks():
            for layer in layers:
                add(layer, layer.kernel[2])
            if shortcut:
                add(shortcut, shortcut.kernel[3])
        features = layers[-1].kernel[3]
        return shapes | {
            "final_norm/gamma": (features,),
            "final_norm/beta": (features,),
            "output/kernel": (features, self.classes),
            "output/bias": (self.classes,),
        }

    def init(self, rng: np.random.Generator) -> Arrays:
        def drawn(name: str, shape: initializers.Shape) -> np.ndarray:
            if name == "output/kernel":
                return rng.normal(0, 0.01, shape).astype(np.float32)
            if name.endswith("/kernel"):
                return initializers.he_normal(rng, shape)
            return np.full(shape, name.endswith("/gamma"), np.float32)

        return {name: drawn(name, shape) for name, shape in self.shapes().items()}

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        norm_weights = params["stem/norm/gamma"], params["stem/norm/beta"]
        x, size = xp.nn.stem(x, params["stem/conv/kernel"], *norm_weights)
        for layers, shortcut in self._blocks():
            entering = x
            for conv, _, norm in layers:
                x = xp.nn.relu(group_norm(params, norm, x)) if norm else x
                x = xp.nn.convolve_maps(x, params[f"{conv}/kernel"], size)
            if shortcut:
                entering = xp.nn.convolve_maps(entering, params[f"{shortcut.conv}/kernel"], size)
                entering = group_norm(params, str(shortcut.norm), entering)
            x = x + entering
        features = xp.nn.mean_of_maps(xp.nn.relu(group_norm(params, "final_norm", x)))
        return dense(params, "output", features)

    def penalty(self, params: Params) -> Tensor:
        decayed = (name for name in sorted(params) if name.endswith(("/kernel", "/bias")))
        return 2 * _WEIGHT_DECAY * xp.nn.half_sum_of_squares([params[name] for name in decayed])

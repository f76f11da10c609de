"""Names for a Keras model's weights that are the same each time it is built."""

import collections
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fedopt.errors import InputError
from fedopt.interop.keras.library import import_keras


class Weight(NamedTuple):
    variable: Any
    layer: Any


def _steady_names(siblings: list[Any]) -> Iterator[str]:
    """Keras numbers unnamed things across the process; this numbers them from 1 in each parent."""
    counts: collections.Counter[str] = collections.Counter()
    for sibling in siblings:
        stem = re.sub(r"_\d+$", "", sibling.name)
        if stem.replace("_", "") == type(sibling).__name__.replace("_", "").lower():
            counts[stem] += 1
            yield f"{stem}_{counts[stem]}"
        else:
            yield sibling.name


def named_weights(model: Any) -> dict[str, Weight]:
    """Each weight by its path, such as `dense_1/kernel`. A shared one appears once."""
    found: dict[str, Weight] = {}
    seen: set[int] = set()

    def visit(layer: Any, prefix: str) -> None:
        # Only models list their layers in public.
        children = list(layer._flatten_layers(include_self=False, recursive=False))
        for name, child in zip(_steady_names(children), children, strict=True):
            visit(child, f"{prefix}{name}/")
        own = [variable for variable in layer.weights if id(variable) not in seen]
        for name, variable in zip(_steady_names(own), own, strict=True):
            path, twin = prefix + name, 1
            while path in found:
                twin += 1
                path = f"{prefix}{name}_{twin}"
            found[path] = Weight(variable, layer)
            seen.add(id(variable))

    visit(model, "")
    return found


def check_built(model: Any) -> None:
    if not isinstance(model, import_keras().Layer):
        raise InputError(f"A Keras model is needed, not {type(model).__name__}.")
    if not model.built or not model.weights:
        raise InputError(
            f"The Keras model {model.name} has no weights yet. "
            "Begin it with keras.Input(shape), or call it once on an example."
        )


def get_keras_weights(model: Any) -> dict[str, np.ndarray]:
    """A Keras model's weights, under the names that `Result.params` and --initial_weights use."""
    check_built(model)
    return {
        name: np.array(weight.variable.numpy()) for name, weight in named_weights(model).items()
    }


def set_keras_weights(model: Any, params: Mapping[str, np.ndarray]) -> None:
    """Gives a Keras model these weights. If any does not fit, none is changed."""
    check_built(model)
    variables = {name: weight.variable for name, weight in named_weights(model).items()}
    for name in sorted(variables.keys() | params.keys()):
        given, wanted = (
            tuple(side[name].shape) if name in side else "absent" for side in (params, variables)
        )
        if given != wanted:
            raise InputError(f"The weights do not fit: {name} is {given}, but {wanted} in Keras.")
    for name, variable in variables.items():
        variable.assign(params[name])

"""What a metric's name says about it: which way is better, and whether it is a share."""

import re

_SHARES = {"accuracy", "recall", "precision", "f1", "auc", "dice", "iou", "concordance"}
_SHARES |= {"acc", "rouge", "match"}
_SCORES = _SHARES | {"r2"}
_ERRORS = {"loss", "error", "mse", "mae", "rmse", "perplexity", "crossentropy"}
_UNWANTED = {"backdoor", "std"}
"""An attack's success and a spread are better low, whatever they are measured in."""
SPREAD_ENDINGS = ("_client_mean", "_client_std", "_client_p10", "_client_p90", "_client_worst")
DERIVED_ENDINGS = ("_global", *SPREAD_ENDINGS)
"""Of the columns that fedopt makes from a metric."""


def base_of(name: str) -> str:
    """`accuracy` for `accuracy_global` and `accuracy_client_mean`."""
    return next((name.removesuffix(end) for end in DERIVED_ENDINGS if name.endswith(end)), name)


def _words(name: str) -> set[str]:
    return set(
        re.split(r"[^a-z0-9]+", re.sub(r"(?<![a-z])c[_-]?index", "concordance", name.lower()))
    )


def direction(name: str) -> int | None:
    """1 if more is better, -1 if less is, and None if the name does not tell."""
    words = _words(name)
    if words & (_ERRORS | _UNWANTED):
        return -1
    return 1 if words & _SCORES else None


def is_share(name: str) -> bool:
    """Whether the metric lies between 0 and 1."""
    words = _words(name)
    return bool(words & _SHARES) and not words & _ERRORS

"""Draws the clients' sizes and their mix of classes."""

import warnings
from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure

from fedopt.data.summary import LabelMix

_MOST_NAMED_CLIENTS = 20
_MOST_DRAWN_CLIENTS = 200
_MOST_COLOURS = 10
_BLUE = "#3b6ea5"


def _plain(text: str) -> str:
    """Short, and never taken for mathematics."""
    text = "".join(c if c.isprintable() else "?" for c in text)
    return (text if len(text) <= 18 else f"{text[:17]}…").replace("$", r"\$")


def _draw_sizes(axes: Any, sizes: np.ndarray, ids: list[str]) -> None:
    order = np.argsort(-sizes, kind="stable")
    if len(sizes) <= _MOST_NAMED_CLIENTS:
        axes.bar(range(len(sizes)), sizes[order], color=_BLUE)
        _name_clients(axes, [ids[index] for index in order])
    else:
        ranked = sizes[order]
        steps = np.flatnonzero(np.diff(ranked, prepend=-1))
        axes.stairs(ranked[steps], [*steps, len(ranked)], fill=True, color=_BLUE)
        axes.set(xlabel="Clients, largest first", xlim=(0, len(sizes)))
    if sizes.max() > 50 * max(np.median(sizes), 1):
        axes.set(yscale="log", ylim=(0.7, None))
    else:
        axes.yaxis.get_major_locator().set_params(integer=True)
    axes.set(title="Size", ylabel="Training examples")


def _name_clients(axes: Any, ids: list[str]) -> None:
    names = [_plain(client) for client in ids]
    is_crowded = max(map(len, names)) * len(names) > 45
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_xlabel("Client")


def _draw_mix(axes: Any, mix: LabelMix, population: int) -> None:
    shares, classes = mix.shares, len(mix.class_names)
    is_named = len(shares) <= _MOST_NAMED_CLIENTS
    if is_named:
        order = np.argsort(-mix.counts.sum(1), kind="stable")
    else:
        order = np.lexsort((-shares.max(1), shares.argmax(1)))
        drawn = min(len(order), _MOST_DRAWN_CLIENTS)
        order = order[np.arange(drawn) * len(order) // drawn]
    shares, places = shares[order], np.arange(len(order))
    if classes <= _MOST_COLOURS:
        below = shares.cumsum(1) - shares
        bars = [
            axes.bar(places, shares[:, c], 0.8 if is_named else 1, below[:, c], linewidth=0)
            for c in range(classes)
        ]
        names = [_plain(name) for name in mix.class_names]
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
        axes.legend(bars[::-1], names[::-1], title="Class", **beside)
        axes.set(ylabel="Share of the client's examples", ylim=(0, 1))
    else:
        image = axes.imshow(
            shares.T, "Blues", aspect="auto", origin="lower", interpolation="nearest", vmin=0
        )
        axes.figure.colorbar(image, ax=axes, label="Share of the client's examples")
        ticks = range(0, classes, -(-classes // 16))
        axes.set_yticks(ticks, [_plain(mix.class_names[tick]) for tick in ticks])
        axes.set_ylabel("Class")
    if is_named:
        _name_clients(axes, [mix.ids[index] for index in order])
    else:
        which = "Clients" if len(order) == population else f"{len(order)} of the clients"
        axes.set(xlabel=f"{which}, by commonest class", xlim=(-0.5, len(order) - 0.5))
    axes.set_title(f"Label mix (skew {mix.skew:.2f})")


def draw(
    file: IO[bytes], form: str, title: str, ids: list[str], sizes: np.ndarray, mix: LabelMix | None
) -> None:
    """Writes the picture as png, pdf or svg."""
    figure = Figure(figsize=(6 if mix is None else 11, 4), layout="constrained")
    panels = figure.subplots(1, 1 if mix is None else 2, squeeze=False)[0]
    figure.suptitle(title, parse_math=False)
    _draw_sizes(panels[0], sizes, ids)
    if mix is not None:
        _draw_mix(panels[1], mix, len(sizes))
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=form, dpi=150)

"""Describe a task's clients: counts, sizes and label skew, with a picture.

usage: fedopt data [--out=FILE] [flags of a run]

It takes the flags of `fedopt run`, and shows the clients that the run would train on. A task's
own flags are in `fedopt list tasks NAME`.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedopt.cli.help import command_help, wants_help
from fedopt.data.clients import FederatedData
from fedopt.data.summary import LabelMix
from fedopt.errors import FlagError, InputError
from fedopt.flags.config import Config
from fedopt.flags.parsing import flags_of, load_plugins, parse
from fedopt.flags.table import Flag, flag_table
from fedopt.records import atomic
from fedopt.settings import Settings, setting
from fedopt.tasks.base import prepare

_FORMS = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class _Options(Settings):
    out: str | None = setting(
        None, "The picture: .png, .pdf or .svg. By default a file in <root_output_dir>/data/."
    )

    def validate(self) -> None:
        if self.out is not None and Path(self.out).suffix.lower() not in _FORMS:
            raise FlagError("out", f"must end in .png, .pdf or .svg, unlike {self.out!r}.")


def main(arguments: Sequence[str]) -> int:
    load_plugins(arguments)
    own, table = flags_of(_Options), flag_table()
    if wants_help(arguments):
        print(command_help(__doc__, [*own.values(), *filter(_shapes_clients, table.values())]))
        return 0
    given, positional = parse(arguments, table | own)
    if positional:
        flag = f"--data_path={shlex.quote(positional[0])}"
        raise InputError(f"{positional[0]!r} is not a flag. Did you mean {flag}?")
    options = _Options(given.pop("out", None))
    config = Config.from_flags(given)
    data = prepare(config.task, config.data, config.partition)
    mix = LabelMix.of(data, config.task.label, config.data.partition_seed)
    task, partition = (config.resolved.selected[part] for part in ("task", "partition"))
    title = f"{task}: {len(data.train):,} {partition} clients"
    print(title, "", *_splits(data), "", *_labels(mix, len(data.train)), sep="\n")
    print(f"{'fingerprint':13}{data.fingerprint[:12]}")
    from fedopt.analysis.render.plots.partition import draw

    out = Path(options.out or _usual_place(config)).expanduser()
    with atomic.storing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(out) as file:
        form = out.suffix[1:].lower()
        draw(file, form, title, list(data.train.ids), data.train.sizes(), mix)
    print(f"{'picture':13}{out}")
    return 0


def _shapes_clients(flag: Flag) -> bool:
    sections = [flag.section, *(choice for choice, _ in flag.owners)]
    return flag.name == "task" or any(s.attribute in ("data", "partition") for s in sections)


def _usual_place(config: Config) -> Path:
    name = f"{config.resolved.selected['task']}_{config.digest}.png"
    return Path(config.output.root_output_dir) / "data" / name


def _splits(data: FederatedData) -> list[str]:
    lines = [f"{'':11}{'clients':>9}{'examples':>14}{'fewest':>10}{'median':>10}{'most':>10}"]
    for name in ("train", "validation", "test"):
        if (clients := getattr(data, name)) is not None:
            sizes = clients.sizes()
            spread = "".join(f"{size:>10,.10g}" for size in np.percentile(sizes, [0, 50, 100]))
            lines.append(f"{name:11}{len(sizes):>9,}{sizes.sum():>14,}{spread}")
    return lines


def _labels(mix: LabelMix | None, population: int) -> list[str]:
    if mix is None:
        return []
    fewest, median, most = np.percentile((mix.counts > 0).sum(1), [0, 50, 100])
    sample = f", in {len(mix.ids):,} of the clients" if len(mix.ids) < population else ""
    return [
        f"{'classes':13}{len(mix.class_names):,}{sample}; "
        f"a client has from {fewest:g} to {most:g}, median {median:g}",
        f"{'label skew':13}{mix.skew:.2f} (0: all have the same mix; near 1: no class is shared)",
    ]

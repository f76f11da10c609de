"""Adds the front page and the flag reference to the site that `mkdocs build` makes."""

import itertools
from pathlib import Path
from typing import Any

from fedopt.cli.help import describe
from fedopt.flags.table import flag_table


def flag_reference() -> str:
    parts = ["# Flag reference", "Every flag of `fedopt run`, with its default."]
    flags = (flag for flag in flag_table().values() if not flag.is_cosmetic)
    for title, members in itertools.groupby(flags, lambda flag: flag.section.title):
        parts += [f"## {title}", "\n".join(["```text", *map(describe, members), "```"])]
    return "\n\n".join(parts)


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File

    readme = (Path(__file__).parents[1] / "README.md").read_text()
    front = readme.replace("](docs/", "](").replace('src="docs/', 'src="')
    for name, content in {"index.md": front, "flag-reference.md": flag_reference()}.items():
        files.append(File.generated(config, name, content=content))

"""Finds the files of the user's own modules, without running them."""

import functools
import importlib.machinery
import site
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Module(NamedTuple):
    name: str
    path: Path

    @property
    def package(self) -> str:
        return self.name if self.path.name == "__init__.py" else self.name.rpartition(".")[0]


@functools.cache
def _library_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return (*(Path(folder).resolve() for folder in folders), Path(__file__).resolve().parents[1])


@functools.lru_cache(4096)
def is_local(file: str) -> bool:
    """Whether a file is the user's: neither Python's, nor fedopt's, nor an installed package's."""
    path = Path(file).resolve()
    is_installed = any(path.is_relative_to(folder) for folder in _library_folders())
    return not is_installed and not {"site-packages", "dist-packages"} & set(path.parts)


def _top_level(name: str) -> importlib.machinery.ModuleSpec | None:
    # Not `importlib.util.find_spec`, which answers from what is loaded already.
    specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def located(name: str, own_package: str) -> list[Module]:
    """The user's files that `import name` runs: its packages', and then its own.

    `own_package` counts as the user's even if it is installed.
    """
    top, *parts = name.split(".")
    if not top or top == "fedopt" or top in sys.builtin_module_names:
        return []
    spec = _top_level(top)
    folders: Sequence[str] = list(spec.submodule_search_locations or ()) if spec else ()
    place = spec.origin if spec and spec.has_location else next(iter(folders), None)
    if place is None or not (top == own_package or is_local(place)):
        return []
    found, prefix = [Module(top, Path(place))], top
    for part in parts:
        prefix += f".{part}"
        files = [Path(f, end) for f in folders for end in (f"{part}/__init__.py", f"{part}.py")]
        found += [Module(prefix, file) for file in files if file.is_file()][:1]
        folders = [str(Path(folder, part)) for folder in folders]
    return [Module(name, path.resolve()) for name, path in found if path.suffix == ".py"]

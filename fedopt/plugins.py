"""Loads users' Python files and modules, which register components as they run."""

import contextlib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedopt import backend
from fedopt.errors import FlagError

_loaded_digests: dict[str, str] = {}


def _is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or not all(part.isidentifier() for part in plugin.split("."))


def locate(plugin: str) -> str:
    """The plug-in in a form that holds from any working directory."""
    return str(Path(plugin).expanduser().resolve()) if _is_file(plugin) else plugin


def load(plugins: Iterable[str]) -> dict[str, str]:
    """Runs each plug-in once, and returns the SHA-256 of each one's source by its file name."""
    sources = [_load_file(one) if _is_file(one) else _load_module(one) for one in plugins]
    digests: dict[str, str] = {}
    for path in dict.fromkeys(sources):
        name = str(path) if path.name in digests else path.name
        digests[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    return digests


def _load_file(plugin: str) -> Path:
    module_of_file(plugin, "plugin")
    return Path(locate(plugin))


def module_of_file(file: str, flag: str) -> types.ModuleType:
    """Runs the file that this flag names, unless it is as it was when it last ran."""
    path = Path(locate(file))
    if not path.is_file():
        raise FlagError(flag, f"names {file}, which is not a file.")
    if path.suffix != ".py":
        raise FlagError(flag, f"names {file}, which is not a Python file ending in .py.")
    try:
        source = path.read_bytes()
    except OSError as error:
        raise FlagError(flag, f"names {file}, which cannot be read: {error.strerror}.") from None
    name = f"fedopt_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    digest = hashlib.sha256(source).hexdigest()
    if _loaded_digests.get(name) != digest:
        # If this version fails halfway, the one before is no longer what is registered.
        _loaded_digests.pop(name, None)
        with _explaining_absent_frameworks():
            _run_file(name, path)
        _loaded_digests[name] = digest
    return sys.modules[name]


@contextlib.contextmanager
def _explaining_absent_frameworks() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        for framework in backend.NAMES:
            if error.name == framework:
                backend.require(framework)
        raise


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    """Cached bytecode goes by size and whole seconds, and so can miss an edit."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _run_file(name: str, path: Path) -> None:
    loader = _UncachedLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    # Dataclasses look their module up by name while it is still running.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # As for a script, the modules beside it can be imported.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    loader.exec_module(module)


def _load_module(plugin: str) -> Path:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        file = importlib.import_module(plugin).__file__
    except ModuleNotFoundError as error:
        if not f"{plugin}.".startswith(f"{error.name}."):
            raise
        file = None
    if file is None:
        raise FlagError("plugin", f"names {plugin}, which is neither a .py file nor a module.")
    return Path(file).resolve()

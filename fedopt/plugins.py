"""Loads users' Python files and modules, which register components as they run."""

import contextlib
import hashlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedopt import backend
from fedopt.errors import FlagError
from fedopt.usercode import objects
from fedopt.usercode.files import Program
from fedopt.usercode.modules import Module, is_local, located

_OF_A_FILE = "fedopt_plugin_"
_loaded: dict[str, dict[Path, bytes]] = {}
"""For each file that has run, its source and that of its imports at the time."""
_folders: list[str] = []
"""Those that we have added to `sys.path`."""


def _is_file(plugin: str) -> bool:
    return plugin.endswith(".py") or not all(part.isidentifier() for part in plugin.split("."))


def locate(plugin: str) -> str:
    """The plug-in in a form that holds from any working directory."""
    return str(Path(plugin).expanduser().resolve()) if _is_file(plugin) else plugin


def load(plugins: Iterable[str]) -> list[Program]:
    """Runs each plug-in, unless it and its imports are as they were when it last ran."""
    roots = (_file(one, "plugin") if _is_file(one) else _module(one) for one in plugins)
    return [_run_if_changed(root) for root in roots]


def module_of_file(file: str, flag: str) -> types.ModuleType:
    """Likewise, for the file that this flag names."""
    return sys.modules[_run_if_changed(_file(file, flag)).root.name]


def digest_in_file(file: str, name: str, flag: str) -> str:
    """Of the code that a file's function uses. The file is run only if that alone can tell."""
    program = Program(root := _file(file, flag))
    return (_run_if_changed(root) if program.changes_path else program).digest(root.path, name)


def digest_of(cls: type, programs: Iterable[Program]) -> str:
    """Of the code that a user's component uses: from its plug-in's files, or else from memory."""
    if file := getattr(sys.modules.get(cls.__module__), "__file__", None):
        path = Path(file).resolve()
        for program in programs:
            if path in program.sources:
                return program.digest(path, cls.__qualname__.partition(".")[0])
    return objects.digest_of(cls)


def _file(file: str, flag: str) -> Module:
    path = Path(locate(file))
    if not path.is_file():
        raise FlagError(flag, f"names {file}, which is not a file.")
    if path.suffix != ".py":
        raise FlagError(flag, f"names {file}, which is not a Python file ending in .py.")
    try:
        path.read_bytes()
    except OSError as error:
        raise FlagError(flag, f"names {file}, which cannot be read: {error.strerror}.") from None
    _search(path.parent)
    return Module(f"{_OF_A_FILE}{hashlib.sha256(bytes(path)).hexdigest()[:12]}", path)


def _module(plugin: str) -> Module:
    _search(Path.cwd())
    found = located(plugin, plugin.partition(".")[0])
    if not found or found[-1].name != plugin:
        raise FlagError("plugin", f"names {plugin}, which is neither a .py file nor a module.")
    return found[-1]


def _search(folder: Path) -> None:
    """As for a script, the modules beside a file can be imported, before another plug-in's."""
    name = str(folder)
    if name in sys.path and name not in _folders:
        return
    _folders[:] = [name, *(other for other in _folders if other != name and other in sys.path)]
    sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]


def _run_if_changed(root: Module) -> Program:
    program = Program(root)
    if _loaded.get(root.name) == program.sources and root.name in sys.modules:
        _forget_namesakes(program)
        return program
    # If this version fails halfway, the one before is no longer what is registered.
    _loaded.pop(root.name, None)
    importlib.invalidate_caches()
    _forget_namesakes(program := Program(root))
    _forget_edited(program)
    with _explaining_absent_frameworks():
        if root.name.startswith(_OF_A_FILE):
            _run_file(root.name, root.path)
        else:
            importlib.import_module(root.name)
    program = Program(root) if program.changes_path else program
    _loaded[root.name] = program.sources
    return program


def _forget_namesakes(program: Program) -> None:
    """Two projects may each have a `utils.py`, of which Python would keep the first."""
    for name, path in program.modules.values():
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and is_local(file) and Path(file).resolve() != path:
            del sys.modules[name]


def _forget_edited(program: Program) -> None:
    """Makes Python import the user's files anew, if any is newer than what it has."""
    import psutil

    def is_edited(path: Path) -> bool:
        known = [sources[path] for sources in _loaded.values() if path in sources]
        if known:
            return any(source != program.sources[path] for source in known)
        return path.stat().st_ctime > psutil.Process().create_time()

    imported = [m for m in program.modules.values() if m.name in sys.modules]
    is_file = program.root.name.startswith(_OF_A_FILE)
    if any(is_edited(m.path) for m in imported if not (is_file and m == program.root)):
        for module in imported:
            del sys.modules[module.name]
    for path in program.sources:
        # Cached bytecode goes by size and whole seconds, and so can miss an edit.
        cached = Path(importlib.util.cache_from_source(str(path)))
        with contextlib.suppress(OSError):
            if cached.stat().st_mtime < path.stat().st_ctime + 1:
                cached.unlink()


@contextlib.contextmanager
def _explaining_absent_frameworks() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        for framework in backend.NAMES:
            if error.name == framework:
                backend.require(framework)
        raise


def _run_file(name: str, path: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    # Dataclasses look their module up by name while it is still running.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

"""The code that a definition in a user's file uses, followed through its local imports.

Where that cannot be told, more is taken: a needless run costs less than a stale result.
"""

import hashlib
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedopt.usercode.modules import Module, located
from fedopt.usercode.statements import Import, Statement, statements_of

_EVERYTHING = "*"


class Program:
    """A file and all the user's files that it imports, as they are on disk now."""

    def __init__(self, root: Module) -> None:
        self.root = root
        self.modules: dict[Path, Module] = {}
        self.sources: dict[Path, bytes] = {}
        self._targets: dict[tuple[Path, Import], list[tuple[Path, str | None]]] = {}
        waiting = [root]
        while waiting:
            module = waiting.pop()
            if module.path in self.sources:
                continue
            self.modules[module.path], self.sources[module.path] = module, module.path.read_bytes()
            for imported in {i for s in self._statements(module.path) for i in s.imports}:
                targets = list(self._resolved(module, imported))
                self._targets[module.path, imported] = [(m.path, name) for m, name in targets]
                waiting += [target for target, _ in targets]

    def _statements(self, path: Path) -> tuple[Statement, ...]:
        return statements_of(self.sources[path])

    @property
    def changes_path(self) -> bool:
        """If so, its imports can be found only once it has run."""
        return any(s.changes_path for path in self.sources for s in self._statements(path))

    def _resolved(self, importer: Module, imported: Import) -> Iterator[tuple[Module, str | None]]:
        """Each file that an import runs, with the name that is taken from it."""
        name, own_package = imported.module, self.root.name.partition(".")[0]
        if name.startswith("."):
            try:
                name = importlib.util.resolve_name(name, importer.package)
            except ImportError:
                return  # It fails when it is run, too.
        if name.endswith("*"):
            yield from ((m, _EVERYTHING) for m in self._any_in(name[:-1], own_package))
        elif imported.name is None:
            yield from ((module, _EVERYTHING) for module in located(name, own_package))
        else:
            # What is taken may be a module too.
            inner = f"{name}.{imported.name}"
            taken = {name: imported.name, inner: _EVERYTHING}
            yield from ((module, taken.get(module.name)) for module in located(inner, own_package))

    def _any_in(self, prefix: str, own_package: str) -> Iterator[Module]:
        folder = self.root.path.parent.joinpath(*prefix.split("."))
        for file in sorted(folder.glob("*.py")):
            yield from located(prefix + file.stem, own_package)

    def _used(self, wanted: Iterable[tuple[Path, str | None]]) -> dict[Path, set[Statement]]:
        used: dict[Path, set[Statement]] = {}
        seen, waiting = set(), list(wanted)
        while waiting:
            path, name = asked = waiting.pop()
            if asked in seen:
                continue
            seen.add(asked)
            for statement in self._statements(path):
                is_used = not statement.defines or name == _EVERYTHING or name in statement.defines
                if is_used and statement not in used.setdefault(path, set()):
                    used[path].add(statement)
                    waiting += [(path, other) for other in statement.uses - {_EVERYTHING}]
                    waiting += [t for i in statement.imports for t in self._targets[path, i]]
                elif statement.is_import and name is None:
                    # An import runs its file, even if nothing that it brings is used.
                    waiting += [(p, None) for p, _ in self._targets[path, statement.imports[0]]]
            waiting.append((path, None))
        return used

    def digest(self, path: Path, name: str) -> str:
        """Of what the definition `name` in one of its files uses. The files may move."""
        used = self._used([(self.root.path, None), (path, name)])
        if any(statement.is_dynamic for own in used.values() for statement in own):
            used = self._used((path, _EVERYTHING) for path in self.sources)
        texts = []
        for file, own in used.items():
            statements = [s for s in self._statements(file) if s in own]
            imports = sorted(s.text for s in statements if s.is_import)
            texts.append(imports + [s.text for s in statements if not s.is_import])
        return hashlib.sha256(repr([name, *sorted(filter(None, texts))]).encode()).hexdigest()

"""Where a grid's tables come from: a TOML file or a dict. Either says where a mistake is."""

import bisect
import re
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from fedopt.errors import InputError

Keys: TypeAlias = tuple[str, ...]
MOST_BYTES = 100_000
_MOST_DIGITS = 300
"""No flag takes a longer number, and Python refuses to print a much longer one."""
_DEEPEST = 20


class Source(ABC):
    name: str
    """The sweep's name, unless the grid gives one."""
    tables: dict[str, Any]

    def error(self, keys: Keys, problem: str) -> InputError:
        """`problem` goes on from the key's name, as in "must be a list."."""
        subject = f"{'.'.join(keys)} " if keys else ""
        return InputError(f"{self._place(keys)}: {subject}{problem}")

    @abstractmethod
    def _place(self, keys: Keys) -> str:
        """Where the key stands, in words."""

    def _plain(self, value: Any, keys: Keys = (), depth: int = 0) -> Any:
        """The value in dicts and lists alone, without what no message could quote."""
        if depth > _DEEPEST:
            raise self.error(keys[:3], "is nested too deeply.")
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS:
            raise self.error(keys, f"has a number of more than {_MOST_DIGITS} digits.")
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) for key in value):
                raise self.error(keys, "has a key that is not text.")
            return {key: self._plain(item, (*keys, key), depth + 1) for key, item in value.items()}
        if isinstance(value, range) and value[MOST_BYTES:]:
            raise self.error(keys, "has too many values.")
        if isinstance(value, list | tuple | range):
            return [self._plain(item, keys, depth + 1) for item in value]
        return value


class DictSource(Source):
    name = "sweep"

    def __init__(self, grid: Mapping[str, Any]) -> None:
        self.tables = self._plain(grid)

    def _place(self, keys: Keys) -> str:
        return "The grid"


class FileSource(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.stem
        text = _read(path)
        self._lines = text.replace("\r\n", "\n").split("\n")
        try:
            tables = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        except ValueError:
            # Python refuses to read a very long integer, and does not say where it is.
            longest = max(re.finditer(r"[0-9_]+", text), key=lambda found: len(found[0]))
            line = text.count("\n", 0, longest.start()) + 1
            raise InputError(
                f"{path}, line {line}: a number has more than {_MOST_DIGITS} digits."
            ) from None
        self.tables = self._plain(tables)

    def _place(self, keys: Keys) -> str:
        return f"{self.path}, line {self._line_of(keys)}" if keys else str(self.path)

    def _line_of(self, keys: Keys) -> int:
        """The parser keeps no positions, so this finds the shortest start that has the key."""
        counts = range(len(self._lines) + 1)
        last = bisect.bisect_left(counts, True, key=lambda n: _has(self._start(n)[1], keys))
        return self._start(last - 1)[0] + 1

    def _start(self, most_lines: int) -> tuple[int, dict[str, Any]]:
        """The longest start of the file that ends between two values, and what it holds."""
        for count in range(most_lines, 0, -1):
            try:
                return count, tomllib.loads("\n".join(self._lines[:count]))
            except tomllib.TOMLDecodeError:
                continue
        return 0, {}


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is no grid file: those have at most {MOST_BYTES:,} bytes.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None


def _has(tables: Any, keys: Keys) -> bool:
    if not keys or isinstance(tables, list):
        return True
    return keys[0] in tables and _has(tables[keys[0]], keys[1:])

"""The folder of a report, in which only an earlier report's own, unchanged files are replaced."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from fedopt.errors import FlagError
from fedopt.records import atomic

DIGESTS_FILE = ".fedopt-report.json"
"""The digests that each file of ours may have."""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def _ours(self) -> dict[str, str]:
        """The digests of the files that are still as a report wrote them."""
        try:
            known = json.loads((self.path / DIGESTS_FILE).read_bytes())
            files = (file for file in self.path.iterdir() if file.name in known)
            found = {
                file.name: _digest(file.read_bytes())
                for file in files
                if file.is_file() and not file.is_symlink()
            }
            return {name: digest for name, digest in found.items() if digest in known[name]}
        except (OSError, ValueError, TypeError):
            return {}

    def check(self, names: Iterable[str]) -> None:
        """Refuses unless these files can be written without loss."""
        atomic.require_writable(self.path.absolute(), "out")
        ours = self._ours()
        if taken := [n for n in names if n not in ours and os.path.lexists(self.path / n)]:
            raise FlagError(
                "out",
                f"is {self.path}, where this would overwrite what no report wrote, or what was "
                f"edited since: {', '.join(taken)}. Move that away, or choose another folder.",
            )

    def write(self, files: Mapping[str, bytes]) -> None:
        self.check(files)
        earlier, now = self._ours(), {name: _digest(content) for name, content in files.items()}
        with atomic.storing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            # Both generations first, so that a report that is killed half-way blocks no later one.
            self._record(earlier, now)
            for name, content in files.items():
                with atomic.replacing(self.path / name) as file:
                    file.write(content)
            for name in earlier.keys() - now.keys():
                (self.path / name).unlink(missing_ok=True)
            self._record(now)

    def _record(self, *generations: Mapping[str, str]) -> None:
        names = sorted({name for digests in generations for name in digests})
        known = {name: [one[name] for one in generations if name in one] for name in names}
        atomic.write_text(self.path / DIGESTS_FILE, json.dumps(known, indent=1) + "\n")

"""Where a run's files lie, and the lock that keeps them to one process."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedopt.errors import InputError
from fedopt.records import atomic, failure_note, locks

METRICS_FILE = "experiment.metrics.csv"
HPARAMS_FILE = "hparams.csv"
MANIFEST_FILE = "run.json"
CLIENT_METRICS_FILE = "client_metrics.csv"
REPLACED = "replaced"

# Long enough to outlast another process's `is_locked`.
_LOCK_WAIT_SECONDS = 0.5


@dataclass(frozen=True)
class RunFiles:
    root: Path
    name: str

    @classmethod
    def holding(cls, results: Path) -> "RunFiles":
        """The run whose folder under `results/` this is."""
        folder = results.absolute()
        root = next((up.parent for up in folder.parents if up.name == "results"), None)
        if root is None:
            raise InputError(f"{results} is not a run's folder, such as runs/results/NAME.")
        return cls(root, folder.relative_to(root / "results").as_posix())

    @property
    def results(self) -> Path:
        return self.root / "results" / self.name

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints" / self.name

    @property
    def logdir(self) -> Path:
        return self.root / "logdir" / self.name

    @property
    def metrics(self) -> Path:
        return self.results / METRICS_FILE

    @property
    def hparams(self) -> Path:
        return self.results / HPARAMS_FILE

    @property
    def manifest(self) -> Path:
        return self.results / MANIFEST_FILE

    @property
    def client_metrics(self) -> Path:
        return self.results / CLIENT_METRICS_FILE

    def check_writable(self) -> None:
        for folder in (self.results, self.checkpoints, self.logdir):
            atomic.require_writable(folder, "root_output_dir")

    def move_aside(self) -> "RunFiles":
        """Moves the run, whose lock must be held, to a root of its own under `replaced/`."""
        (self.root / REPLACED).mkdir(exist_ok=True)
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S_")
        aside = RunFiles(Path(tempfile.mkdtemp("", stamp, self.root / REPLACED)), self.name)
        aside.root.chmod(self.root.stat().st_mode)
        for part in ("checkpoints", "logdir", "results"):
            old, new = getattr(self, part), getattr(aside, part)
            new.mkdir(parents=True)
            # A folder inside is another run's, and run.json goes last so that a kill leaves it.
            files = [p for p in old.glob("*") if p.is_file() and not p.name.startswith(".")]
            for path in sorted(files, key=lambda path: path.name == MANIFEST_FILE):
                shutil.move(path, new)
        return aside

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the run until the block or process ends. One that never began leaves nothing."""
        made = [folder for folder in (self.results, *self.results.parents) if not folder.exists()]
        self.results.mkdir(parents=True, exist_ok=True)
        lock = locks.acquire(self.results / ".lock", _LOCK_WAIT_SECONDS)
        if lock is None:
            raise InputError(
                f"Another process is running {self.results}. "
                "Wait for it, or choose another --experiment_name."
            )
        try:
            yield
        finally:
            if not self.manifest.exists():
                with contextlib.suppress(OSError):
                    (self.results / ".lock").unlink(missing_ok=True)
            lock.release()
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()

    def make_folders(self) -> None:
        for folder in (self.checkpoints, self.logdir):
            folder.mkdir(parents=True, exist_ok=True)


def is_locked(results: Path) -> bool:
    """Whether a live process holds the run whose results are in this folder."""
    return locks.is_held(results / ".lock")


def unrecorded_ending(results: Path) -> tuple[str, str]:
    """The status and reason of a run that `run.json` calls running, though nothing holds it."""
    error = failure_note.read(results)
    return ("failed", error) if error else ("interrupted", "it was killed")

"""Workers on Slurm: an array of jobs, each of which works through its share of the runs."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import logging
import math
import os
import shutil
import subprocess
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FedoptError, FlagError, InputError
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.sweep.jobs import RunEnding, RunRequest
from fedopt.sweep.slurm_options import Slurm
from fedopt.sweep.slurm_shard import Shard, on_gpus

_log = logging.getLogger(__name__)

_DEFAULT_JOBS = 16
_MOST_TIMEOUTS = 100
_SECONDS_OF_WARNING = 90
# NFS may go on showing a folder as it was for a minute.
_POLLS_FOR_LATE_FILES = 9
_SLURMS_SETUP = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@contextlib.contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """The variables of a job that we are in would leak into new ones. Slurm's own set-up stays."""
    import submitit

    kept = {name: value for name, value in os.environ.items() if name.startswith(_SLURMS_SETUP)}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


class Queue:
    """The Slurm jobs of one sweep, which are known by their name."""

    seconds_between_polls = 10.0

    def __init__(self, folder: Path) -> None:
        self._name = f"fedopt-{folder.name}-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"

    @staticmethod
    def check(root: Path) -> None:
        if importlib.util.find_spec("submitit") is None:
            raise FlagError(
                "executor", "is slurm, which needs submitit. Run: pip install 'fedopt[slurm]'"
            )
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if shutil.which(program) is None:
                raise FlagError("executor", f"is slurm, but there is no {program} on the PATH.")
        if "%" in str(root) or not str(root).isprintable():
            raise FlagError("root_output_dir", f"is {str(root)!r}, where Slurm cannot write logs.")

    def submit(self, shards: Sequence[Shard], options: Slurm, logs: Path) -> None:
        import submitit
        from submitit.core.utils import FailedJobError

        executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=self._name,
            # Without this, submitit sends a wckey of its own.
            wckey=None,
            time=options.minutes,
            array_parallelism=len(shards),
            signal_delay_s=_SECONDS_OF_WARNING,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True, **options.sbatch_options()},
            # Since Slurm 22.05, srun does not inherit this from sbatch.
            srun_args=[f"--cpus-per-task={options.cores}"],
        )
        try:
            with _outside_any_allocation():
                submitted = executor.submit_array(shards)
        except (FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            raise FedoptError(f"Slurm refused the jobs: {error}") from None
        array = submitted[0].job_id.partition("_")[0]
        _log.info("Submitted Slurm job %s. Its logs are in %s.", array, logs)

    def _ask(self, program: str, *arguments: str) -> str | None:
        """What the program prints about this sweep's jobs, or None if it fails."""
        command = [program, *arguments, f"--user={os.getuid()}", f"--name={self._name}"]
        # Variables such as SQUEUE_STATES are filters, which would hide some of the jobs.
        filters = f"{program.upper()}_"
        variables = {name: v for name, v in os.environ.items() if not name.startswith(filters)}
        try:
            answer = subprocess.run(command, capture_output=True, text=True, env=variables)
        except OSError as error:
            _log.warning("%s failed: %s", program, error)
            return None
        if answer.returncode:
            _log.warning("%s failed: %s", program, answer.stderr.strip())
            return None
        return answer.stdout.strip()

    def is_busy(self) -> bool:
        """Whether a job is waiting or running. While Slurm does not answer, one may be."""
        return self._ask("squeue", "--noheader", "--all", "--format=%F") != ""

    def cancel(self) -> None:
        self._ask("scancel")


class SlurmExecutor:
    def __init__(self, settings: ExecutionSettings, options: Slurm, folder: Path) -> None:
        self._settings, self._options, self._folder = settings, options, folder
        self._queue = Queue(folder)
        self._root = folder.parents[1]
        self._unreadable: set[Shard] = set()

    @contextlib.contextmanager
    def _cancelling_if_cut_short(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                for batch in self._folder.glob("slurm/*/"):
                    with contextlib.suppress(OSError):
                        Shard.cancel(batch)
            self._queue.cancel()
            raise

    def wait_for_earlier_jobs(self) -> None:
        """Jobs outlive a command that was killed or lost its terminal."""
        with self._cancelling_if_cut_short():
            if self._queue.is_busy():
                _log.info("Waiting for this sweep's earlier Slurm jobs. Ctrl-C cancels them.")
                while self._queue.is_busy():
                    time.sleep(self._queue.seconds_between_polls)

    def run(self, jobs: Sequence[RunRequest]) -> Generator[RunEnding, None, None]:
        batch = self._folder / "slurm" / str(time.time_ns())
        count = min(self._settings.workers or _DEFAULT_JOBS, math.ceil(len(jobs) / self._per_job))
        inside = dataclasses.replace(self._settings, executor="local", workers=self._per_job)
        inside = on_gpus(inside, self._options.gpu_count, self._options.workers_per_gpu)
        # Dealt like cards, as neighbouring runs take equally long.
        shards = [Shard.write(batch, i, jobs[i::count], inside) for i in range(count)]
        waiting = {job.name: job for job in jobs}
        reported: dict[str, RunEnding] = {}
        with self._cancelling_if_cut_short():
            self._queue.submit(shards, self._options, batch)
            idle_polls = 0
            while idle_polls == 0 or (waiting and idle_polls <= _POLLS_FOR_LATE_FILES):
                if idle_polls == 1:
                    _log.info("The Slurm jobs have ended. Waiting for their files to show.")
                time.sleep(self._queue.seconds_between_polls)
                idle_polls = 0 if self._queue.is_busy() else idle_polls + 1
                for shard in shards:
                    reported |= {outcome.name: outcome for outcome in self._read(shard)}
                for name, outcome in reported.items():
                    if name in waiting and self._files_agree(waiting[name], outcome):
                        del waiting[name]
                        yield outcome
        reason = f"its Slurm job ended first; the logs are in {batch}"
        for name in sorted(waiting):
            yield reported.get(name, RunEnding(name, "failed", reason))

    def _read(self, shard: Shard) -> list[RunEnding]:
        """Nothing while a shared disk is out of order, as the jobs may be doing well."""
        try:
            return shard.outcomes()
        except (OSError, ValueError) as error:
            if shard not in self._unreadable:
                self._unreadable.add(shard)
                _log.warning("Cannot read the outcomes of %s for now: %s", shard.path, error)
            return []

    def _files_agree(self, job: RunRequest, outcome: RunEnding) -> bool:
        """Whether this machine sees the run as its job left it, which halving relies on."""
        if outcome.status == "failed":
            return True
        try:
            manifest = Manifest.read(RunFiles(self._root, job.name).manifest)
        except InputError:
            return False
        is_behind = manifest.status == "stopped" and manifest.round_num < (job.stop_after or 0)
        return manifest.status == outcome.status and not is_behind

    @property
    def _per_job(self) -> int:
        options = self._options
        return options.gpu_workers or max(options.cpus // (self._settings.threads or 1), 1)

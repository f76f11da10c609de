"""Takes a built run through its rounds and its final test."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedopt.data.clients import FederatedData
from fedopt.errors import Interrupted, StorageError
from fedopt.experiment.evaluation.divergence import DivergenceWatch, infinite_loss
from fedopt.experiment.evaluation.final_test import Final
from fedopt.experiment.storage.recorder import Recorder
from fedopt.experiment.trainer import Trainer
from fedopt.flags.config import Config
from fedopt.records.metrics import Row
from fedopt.signals import Signals

_log = logging.getLogger(__name__)

Ending = tuple[str, str]
"""A status, and its reason."""


class Running:
    """A run in training, as an `on_round` with two parameters gets it."""

    def __init__(self, weights: Callable[[], dict[str, np.ndarray]]) -> None:
        self._weights, self._is_stopping = weights, False

    @property
    def params(self) -> dict[str, np.ndarray]:
        """A copy of the shared model's weights after this round, by name."""
        return self._weights()

    def stop(self) -> None:
        """Makes this round the last. The final test follows, and the run is done."""
        self._is_stopping = True


class Observer:
    """Is told how a run goes. This one does nothing with it."""

    running: Running

    def started(self, config: Config, data: FederatedData, rows: list[Row]) -> None:
        """`rows` are those that a resumed run has already."""

    def finished_round(self, row: Row) -> None:
        """The last round's row comes after the test, with its columns."""

    def tested(self, clients: int, total: int) -> None:
        """The final test has finished another client."""


@dataclass
class Training:
    config: Config
    trainer: Trainer
    recorder: Recorder
    observers: Sequence[Observer]
    signals: Signals
    stop_after: int | None

    def run(self, data: FederatedData) -> None:
        recorder, self._running = self.recorder, Running(self.recorder.weights)
        try:
            with recorder.recording():
                for observer in self.observers:
                    observer.running = self._running
                    observer.started(self.config, data, recorder.rows)
                self._watch = DivergenceWatch(self.config.monitoring, recorder.rows)
                ending = self._train() or self._finish()
            with self.signals.deferred():
                recorder.set_status(*ending)
        except BaseException as error:
            _record_failure(recorder, error)
            raise

    def _is_over(self) -> bool:
        is_last = self.recorder.round_num >= self.config.training.total_rounds
        return is_last or self.recorder.best.is_out_of_patience or self._running._is_stopping

    def _train(self) -> Ending | None:
        """How the run ends, if that is before its final test. It is saved either way."""
        recorder = self.recorder
        try:
            while not self._is_over():
                if self.stop_after and recorder.round_num >= self.stop_after:
                    return "stopped", f"stopped after round {recorder.round_num}"
                finished = self.trainer.run(recorder.round_num + 1, recorder.state)
                if verdict := self._watch.verdict(finished.row, finished.is_finite):
                    with self.signals.deferred():
                        recorder.write_diverged(finished)
                    self._tell(finished.row)
                    return "diverged", f"in round {recorder.round_num + 1}, {verdict}"
                with self.signals.deferred():
                    recorder.commit(finished)
                if not self._is_over():
                    self._tell(finished.row)
        finally:
            with self.signals.deferred():
                recorder.save()
        return None

    def _finish(self) -> Ending:
        recorder, reason = self.recorder, self._reason_to_end_early()
        was_told = self._running._is_stopping
        verdict, final = self._watch.verdict_at_end(), None
        if verdict is None:
            final = self._test()
            verdict = infinite_loss(final.row)
        with self.signals.deferred():
            row = recorder.write_last(final)
        if not was_told:
            self._tell(row)
        if verdict:
            return "diverged", f"in round {recorder.round_num}, {verdict}"
        if dropped := self._watch.honest_dropped:
            _log.warning("%d updates were not finite, and were dropped.", dropped)
        return "done", reason

    def _reason_to_end_early(self) -> str:
        if self.recorder.round_num >= self.config.training.total_rounds:
            return ""
        if self._running._is_stopping:
            return "on_round ended it"
        return f"no gain since round {self.recorder.best.round_num}"

    def _test(self) -> Final:
        recorder, trainer = self.recorder, self.trainer
        row, own = recorder.last_row, {}
        if self.config.monitoring.keep_best:
            if "eval/num_examples" not in row:
                own = trainer.validate(recorder.round_num, recorder.state)
                recorder.best.add(row | own)
            own["best_round"] = recorder.go_back_to_best()
        round_num = int(own.get("best_round", recorder.round_num))
        final = trainer.test(
            round_num, recorder.state, row | own, recorder.test_journal(), self._tested
        )
        return final._replace(row=own | final.row)

    def _tell(self, row: Row) -> None:
        for observer in self.observers:
            observer.finished_round(row)

    def _tested(self, clients: int, total: int) -> None:
        for observer in self.observers:
            observer.tested(clients, total)


def _record_failure(recorder: Recorder, error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        ending = "interrupted", error.signal_name if isinstance(error, Interrupted) else "SIGINT"
    else:
        ending = "failed", f"{type(error).__name__}: {error}"
    # With a full disk, the first error says it all.
    with contextlib.suppress(StorageError):
        recorder.set_status(*ending)

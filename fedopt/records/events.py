"""TensorBoard's events file."""

import time
from collections.abc import Iterable
from pathlib import Path

from fedopt.records import atomic
from fedopt.records.metrics import Row

_FLUSH_SECONDS = 2


class EventLog:
    """Starts from the rows so far and replaces earlier files, so that no step appears twice."""

    def __init__(self, folder: Path, rows: Iterable[Row]) -> None:
        # TensorBoard's own writers would load TensorFlow; these two parts of them do not.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._path = folder / f"events.out.tfevents.{time.time_ns()}.fedopt"
        self._event, self._flushed = Event, time.monotonic()
        with atomic.storing(self._path):
            for earlier in folder.glob("events.out.tfevents.*.fedopt"):
                earlier.unlink()
            self._writer = RecordWriter(self._path.open("wb"))
            self._write(file_version="brain.Event:2")
        for row in rows:
            self.append(row)

    def _write(self, **fields: object) -> None:
        self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())

    def append(self, row: Row) -> None:
        values = [{"tag": tag, "simple_value": v} for tag, v in row.items() if tag != "round_num"]
        with atomic.storing(self._path):
            self._write(step=row["round_num"], summary={"value": values})
            if time.monotonic() - self._flushed > _FLUSH_SECONDS:
                self._writer.flush()
                self._flushed = time.monotonic()

    def close(self) -> None:
        with atomic.storing(self._path):
            self._writer.close()

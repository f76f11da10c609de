"""TFF's HDF5 files: one group for each client, under `examples`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fedopt.data.clients import ClientData, Records
from fedopt.data.io.kinds import damaged
from fedopt.errors import InputError


class Hdf5Clients(ClientData):
    """Reads a client when it is asked for. h5py lets one thread in at a time."""

    def __init__(self, path: Path) -> None:
        import h5py

        self._path = path
        self._sizes: dict[int, int] = {}
        with self._reading():
            self._examples = h5py.File(path, "r", locking=False).get("examples")
            if not isinstance(self._examples, h5py.Group):
                raise InputError(f"{path} is HDF5, but not TFF's: it has no group `examples`.")
            self.ids = sorted(self._examples)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise damaged(self._path, error) from error

    def __getitem__(self, index: int) -> Records:
        self.size(index)
        with self._reading():
            arrays = {name: data[()] for name, data in self._examples[self.ids[index]].items()}
        return {name: a.astype(object) if a.dtype.kind == "S" else a for name, a in arrays.items()}

    def size(self, index: int) -> int:
        if index not in self._sizes:
            with self._reading():
                client = self._examples[self.ids[index]]
                features = client.values() if hasattr(client, "values") else ()
                lengths = {len(data) if getattr(data, "shape", ()) else -1 for data in features}
            if len(lengths) != 1 or -1 in lengths:
                raise InputError(
                    f"In {self._path}, examples/{self.ids[index]} must be a group of arrays "
                    "that are equally long."
                )
            self._sizes[index] = lengths.pop()
        return self._sizes[index]

"""Populations of clients, to and from `tff.simulation.datasets.ClientData`."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fedopt.backend import Tensor, tf
from fedopt.data.clients import ClientData, Preprocessor, Records, count, join
from fedopt.engines.tff import library
from fedopt.errors import InputError

_MOST_EMBEDDED_BYTES = 100_000_000
"""TFF sends a dataset as a graph, and none larger than this."""
_RECORDS_PER_READ = 4096


def _bytes_in(values: np.ndarray) -> int:
    return sum(map(len, values.flat)) if values.dtype == object else values.nbytes


class _ForTff:
    """The methods of TFF's `ClientData`."""

    def __init__(self, clients: ClientData, preprocess: Preprocessor | None) -> None:
        self._clients, self._preprocess = clients, preprocess
        self._places = {client: place for place, client in enumerate(clients.ids)}
        self._ids = list(clients.ids)

    @property
    def client_ids(self) -> list[str]:
        return self._ids

    def _records(self, client_id: str) -> Records:
        if client_id not in self._places:
            raise InputError(f"There is no client {client_id!r}. See `client_ids`.")
        records = self._clients[self._places[client_id]]
        if self._preprocess is not None:
            records = dict(zip("xy", self._preprocess(records, None), strict=True))
        return collections.OrderedDict(sorted(records.items()))

    def create_tf_dataset_for_client(self, client_id: str) -> Any:
        return tf.data.Dataset.from_tensor_slices(self._records(client_id))

    @functools.cached_property
    def element_type_structure(self) -> Any:
        return self.create_tf_dataset_for_client(self._ids[0]).element_spec

    @functools.cached_property
    def serializable_dataset_fn(self) -> Callable[[Tensor], Any]:
        """A graph cannot call our readers, so this one holds every client."""
        parts, size = [], 0
        for client in self._ids:
            parts.append(self._records(client))
            size += sum(map(_bytes_in, parts[-1].values()))
            if size > _MOST_EMBEDDED_BYTES:
                raise InputError(
                    f"These clients hold over {_MOST_EMBEDDED_BYTES:,} bytes, too many for one "
                    "graph. Read them one by one, with create_tf_dataset_for_client."
                )
        pool, edges = join(parts), np.cumsum([0, *map(count, parts)])

        def dataset(client_id: Tensor) -> Any:
            matches = tf.where(tf.equal(self._ids, client_id))
            known = tf.Assert(tf.size(matches) > 0, ["There is no client", client_id])
            with tf.control_dependencies([known]):
                place = tf.identity(matches)[0, 0]
            rows = slice(tf.gather(edges, place), tf.gather(edges, place + 1))
            columns = ((name, tf.constant(values)[rows]) for name, values in pool.items())
            return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(columns))

        return tf.autograph.experimental.do_not_convert(dataset)


def client_data(clients: ClientData, preprocess: Preprocessor | None = None) -> Any:
    """Our clients as TFF's `ClientData`, with one unbatched element for each record.

    With a task's preprocessor, the elements are the model's rows `x` and `y` instead.
    """
    base = library.load().simulation.datasets.ClientData
    if not isinstance(clients, ClientData) or not len(clients):
        raise InputError("client_data takes a split with at least one client, such as data.train.")
    return type("ClientData", (_ForTff, base), {})(clients, preprocess)


class _FromTff(ClientData):
    def __init__(self, source: Any) -> None:
        self.ids = sorted(source.client_ids)
        self._source = source
        self._sizes: dict[int, int] = {}
        self._specs = self._features(source.element_type_structure)
        for name, spec in self._specs.items():
            if not isinstance(spec, tf.TensorSpec) or not spec.shape.is_fully_defined():
                raise InputError(
                    f"The feature {name!r} is {spec}, but must be one tensor of a fixed shape. "
                    "Unbatch, pad or flatten it with `preprocess` first."
                )

    @staticmethod
    def _features(element: Any) -> dict[str, Any]:
        if isinstance(element, Mapping):
            return dict(element)
        if hasattr(element, "_asdict"):
            return element._asdict()
        if isinstance(element, tuple) and len(element) == 2:
            return dict(zip("xy", element, strict=True))
        raise InputError(f"Elements must be mappings of features or pairs (x, y), not {element}.")

    def __getitem__(self, index: int) -> Records:
        dataset = self._source.create_tf_dataset_for_client(self.ids[index])
        nothing = {
            name: np.empty((0, *spec.shape), spec.dtype.as_numpy_dtype)
            for name, spec in self._specs.items()
        }
        batches = dataset.batch(_RECORDS_PER_READ).as_numpy_iterator()
        return join([nothing, *map(self._features, batches)])

    def size(self, index: int) -> int:
        if index not in self._sizes:
            self._sizes[index] = count(self[index])
        return self._sizes[index]


def from_client_data(source: Any) -> ClientData:
    """TFF's `ClientData` as ours. Each client is read when it is needed."""
    if not isinstance(source, library.load().simulation.datasets.ClientData):
        raise InputError(f"from_client_data takes TFF's ClientData, not {type(source).__name__}.")
    return _FromTff(source)

"""A GPU for machines without one, on which fedopt takes the branches that it would on CUDA.

Its tensors hold real values, refuse to mix with the host's, and have their kernels, copies and
waits counted. To PyTorch they are on the `meta` device, the only other one of a CPU build. It has
no cuDNN, autocast, streams or graphs, and says nothing about time.
"""

import collections
import contextlib
import threading
import traceback
import types

import torch
import torch.utils._device
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import fedopt.xp.torch
from fedopt.engines.torch import runtime
from fedopt.xp.torch.control import DispatchMode

aten = torch.ops.aten
HostGenerator = torch.Generator

_COPIES = {"_to_copy", "copy_"}
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_UNMARKED_VIEWS = {"_unsafe_view", "lift_fresh", "unsafe_split", "squeeze_", "unsqueeze_", "t_"}
_READS = {"_local_scalar_dense", "is_nonzero", "equal", "allclose", "_linalg_eigh"}
_READS |= {"nonzero", "masked_select", "_unique2", "bincount"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Counts:
    def __init__(self):
        self.kernels, self.waits = collections.Counter(), collections.Counter()
        self.uploads = self.uploaded_bytes = 0
        self.memory = 80 * 2**30

    def reset(self):
        self.kernels.clear()
        self.waits.clear()
        self.uploads = self.uploaded_bytes = 0

    def wait(self, cause):
        """By the line that waits, so that a failing test names it."""
        ignored = ("/torch/", "/xp/", "stand_in.py", "nest.py", "trees.py")
        frames = (f for f, _ in traceback.walk_stack(None))
        frame = next(f for f in frames if not any(part in f.f_code.co_filename for part in ignored))
        self.waits[f"{cause} in {frame.f_code.co_filename}:{frame.f_lineno}"] += 1


counts = Counts()


class _Place(str):
    """PyTorch reads the text, and fedopt the attributes."""

    type, index = "cuda", 0


DEVICE = _Place("meta")


class Tensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device="meta", **layout
        )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _launch(op, args, kwargs or {})

    def __getitem__(self, index):
        # PyTorch would put a list on `meta` itself, and lose its values.
        parts = index if isinstance(index, tuple) else (index,)
        parts = [torch.as_tensor(part) if isinstance(part, list) else part for part in parts]
        return super().__getitem__(tuple(parts))

    def numpy(self, force=False):
        if not force:
            raise TypeError("A tensor on a GPU is no NumPy array.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    @property
    def data(self):
        return Tensor(self.held.data)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def untyped_storage(self):
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()

    def __repr__(self):
        return f"stand_in.Tensor({self.held})"


class _Generator:
    device = torch.device("cuda", 0)

    def __init__(self):
        self._held = HostGenerator().manual_seed(1)
        self.get_state, self.set_state = self._held.get_state, self._held.set_state
        self.manual_seed = self._held.manual_seed


_generator, _drawing = _Generator(), threading.Lock()


class _AnyGenerator(type):
    def __instancecheck__(cls, given):
        return isinstance(given, HostGenerator)

    def __call__(cls, device="cpu"):
        return HostGenerator()


def _lstm_cell(from_input, from_hidden, cell, *biases):
    gates = from_input + from_hidden + sum(bias for bias in biases if bias is not None)
    entry, forget, fresh, exit_ = gates.chunk(4, 1)
    gates = entry.sigmoid(), forget.sigmoid(), fresh.tanh(), exit_.sigmoid()
    cell = gates[1] * cell + gates[0] * gates[2]
    return gates[3] * cell.tanh(), cell, torch.cat(gates, 1)


def _lstm_cell_backward(of_hidden, of_cell, before, after, gates, has_bias):
    entry, forget, fresh, exit_ = gates.chunk(4, 1)
    of_hidden, of_cell = (torch.zeros_like(after) if g is None else g for g in (of_hidden, of_cell))
    of_cell = of_cell + aten.tanh_backward(of_hidden * exit_, after.tanh())
    parts = [
        aten.sigmoid_backward(of_cell * fresh, entry),
        aten.sigmoid_backward(of_cell * before, forget),
        aten.tanh_backward(of_cell * entry, fresh),
        aten.sigmoid_backward(of_hidden * after.tanh(), exit_),
    ]
    of_gates = torch.cat(parts, 1)
    return of_gates, of_cell * forget, of_gates.sum(0) if has_bias else None


_ONLY_ON_CUDA = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
}


def _kernels(name, args):
    """CUDA fuses a `foreach` only over tensors of one type, whose partners lie as they do."""
    if not name.startswith("_foreach"):
        return 1
    lists = [part for part in args if isinstance(part, list | tuple) and torch.is_tensor(part[0])]
    forms = [{(t.shape, t.stride(), t.dtype) for t in group} for group in zip(*lists, strict=True)]
    is_fused = len({t.dtype for t in lists[0]}) == 1 and all(len(form) == 1 for form in forms)
    return 1 if is_fused else len(lists[0])


def _account(op, args, options, tensors, ends_here):
    name = op.overloadpacket.__name__
    on_host = [tensor for tensor in tensors if not isinstance(tensor, Tensor)]
    if name in _COPIES and not ends_here:
        counts.wait("a copy to the host")
    elif name in _COPIES and on_host:
        counts.uploads += 1
        counts.uploaded_bytes += on_host[0].nbytes
        if not (options.get("non_blocking") or args[2:] == (True,)):
            counts.wait("a blocking upload")
    elif name in _READS:
        counts.wait(name)
    elif name in _INDEXING and isinstance(args[0], Tensor):
        counts.kernels[name] += 1
        for index in (index for index in args[1] if index is not None):
            if not isinstance(index, Tensor) or index.dtype == torch.bool:
                counts.wait("an index that is a mask, or on the host")
    elif any(tensor.ndim for tensor in on_host) and len(on_host) < len(tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    elif ends_here and not op.is_view and name not in _ALLOCATIONS | _UNMARKED_VIEWS:
        counts.kernels[name] += _kernels(name, args)


def _computed(op, args, options):
    if torch.Tag.nondeterministic_seeded not in op.tags or options.get("generator") is not None:
        return _ONLY_ON_CUDA.get(op, op)(*args, **options)
    with _drawing, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(_generator.get_state())
        results = op(*args, **options)
        _generator.set_state(torch.get_rng_state())
    return results


def _launch(op, args, options):
    tensors = list(filter(torch.is_tensor, tree_leaves((args, options))))
    asked = options.get("device")
    is_asked = asked is not None and asked.type == "meta"
    if not (is_asked or any(isinstance(tensor, Tensor) for tensor in tensors)):
        return op(*args, **options)
    ends_here = isinstance(args[0], Tensor) if op is aten.copy_.default else is_asked or not asked
    _account(op, args, options, tensors, ends_here)
    held, held_options = tree_map_only(Tensor, lambda tensor: tensor.held, (args, options))
    if is_asked:
        held_options["device"] = torch.device("cpu")
    results = _computed(op, held, held_options)
    if not ends_here:
        return results
    if op._schema.is_mutable and results is held[0]:
        if torch.Tag.inplace_view in op.tags:
            return torch.utils._python_dispatch.return_and_correct_aliasing(
                op, args, options, Tensor(results)
            )
        return args[0]
    return tree_map(lambda part: Tensor(part) if torch.is_tensor(part) else part, results)


class _Launching(DispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _launch(op, args, kwargs or {})


@contextlib.contextmanager
def selected(device=None):
    """Stands for `torch.cuda.device`. Within it, tensors can be made on the stand-in."""
    with _Launching(), torch.autograd.set_multithreading_enabled(False):
        yield


def install(monkeypatch):
    named, made = fedopt.xp.torch.device_named, torch.tensor
    # `with torch.device(...)` lists its functions once, and must not remember the one below.
    torch.utils._device._device_constructors()

    def device_named(name):
        return DEVICE if str(name).startswith("gpu") else named(name)

    def tensor(data, *args, device=None, **options):
        return made(data, *args, **options).to(device)

    for module in (fedopt.xp.torch, runtime):
        monkeypatch.setattr(module, "device_named", device_named)
    monkeypatch.setattr(runtime, "count_gpus", lambda: 1)
    monkeypatch.setattr(torch, "tensor", tensor)
    monkeypatch.setattr(torch, "Generator", _AnyGenerator("Generator", (), {}))
    cuda = {
        "device": selected,
        "default_generators": (_generator,),
        "get_device_properties": lambda _: types.SimpleNamespace(total_memory=counts.memory),
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
    }
    for name, value in cuda.items():
        monkeypatch.setattr(torch.cuda, name, value)
    counts.__init__()
    return counts

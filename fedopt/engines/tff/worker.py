"""The process that runs TFF's computations.

TFF's default context starts one that listens to the network, holds its parent's pipes and outlives
it. This one does none of that.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fedopt.engines.tff import launch, library
from fedopt.errors import FedoptError

MOST_MESSAGE_BYTES = 2_000_000_000
_PORT = "1"
"""It only names the socket file."""
_START_SECONDS = 120


class TffWorker:
    """A running worker. It ends with `close`, or else with the thread that made it."""

    def __init__(self, threads: int | None) -> None:
        """It trains `threads` clients at once. None leaves the threading to TFF."""
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedopt-")))
            self._process = self._start(threads)
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            # A socket's path may have 107 bytes, and the folder's may be longer.
            handle = os.open(self._folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            self._address = f"/proc/self/fd/{handle}/{_PORT}"
            self._context = self._connect(stack)
            self._wait_until_listening()
            self.close = stack.pop_all().close

    def _start(self, threads: int | None) -> subprocess.Popen:
        command = [sys.executable, "-I", "-S", launch.__file__, str(os.getpid())]
        command += [str(library.worker_binary()), f"--port={_PORT}"]
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        if threads is not None:
            command.append(f"--max_concurrent_computation_calls={threads}")
            # With one thread for each op, rounding does not depend on the number of cores.
            environment["TF_NUM_INTRAOP_THREADS"] = "1"
        with (self._folder / "log").open("wb") as log:
            return subprocess.Popen(
                command,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C is for the run, which saves its work first.
                start_new_session=True,
            )

    def _check_alive(self) -> None:
        if (status := self._process.poll()) is None:
            return
        cause = f"with status {status}" if status >= 0 else f"by {signal.Signals(-status).name}"
        lines = (self._folder / "log").read_text(errors="replace").splitlines()[-5:]
        if status == -signal.SIGKILL:
            lines = ["Memory may have run out: TFF holds the whole cohort's data and updates."]
        raise FedoptError("\n".join([f"TFF's worker process ended {cause}.", *lines]))

    def _wait_until_listening(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self._check_alive()
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self._address) == 0:
                    return
            time.sleep(0.02)
        raise FedoptError(f"TFF's worker process did not start within {_START_SECONDS} seconds.")

    def _connect(self, stack: contextlib.ExitStack) -> Any:
        tff = library.load()
        import grpc

        limits = [(f"grpc.max_{way}_message_length", -1) for way in ("send", "receive")]
        # The descriptor in the address gets reused, so no connection may be shared by its name.
        options = [*limits, ("grpc.use_local_subchannel_pool", 1)]
        channel = stack.enter_context(grpc.insecure_channel(f"unix:{self._address}", options))

        class Stub(tff.framework.RemoteExecutorGrpcStub):  # type: ignore[name-defined]
            def dispose(self, request: Any) -> None:
                # The garbage collector calls this, perhaps after the worker has ended.
                with contextlib.suppress(grpc.RpcError, tff.framework.RetryableError, ValueError):
                    super().dispose(request)

        # A subscription starts a thread that prints a traceback when the channel closes.
        stub = Stub(SimpleNamespace(unary_unary=channel.unary_unary, subscribe=lambda *_, **__: 0))

        def executor(cardinalities: dict[Any, int]) -> Any:
            # After a lost connection TFF asks for a new executor, and would do so for ever.
            self._check_alive()
            remote = tff.framework.RemoteExecutor(stub, dispose_batch_size=1)
            remote.set_cardinalities({tff.CLIENTS: 0} | cardinalities)
            return remote

        return tff.framework.SyncExecutionContext(
            tff.framework.ResourceManagingExecutorFactory(executor),
            tff.backends.native.desugar_and_transform_to_native,
            transform_args=tff.tensorflow.transform_args,
            transform_result=tff.tensorflow.transform_result,
        )

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Sends the computations that this thread calls to the worker."""
        with library.load().framework.get_context_stack().install(self._context):
            yield

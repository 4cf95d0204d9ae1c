"""Starting, watching and ending the judge's processes."""

import contextlib
import importlib.util
import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from kettle.judge.process.channel import Channel
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.sandbox.environment import clean_environment, on_gpu
from kettle.sandbox.stopping import check_for_stop

_MAX_REPLY_BYTES = 32 << 20
_KEPT_OUTPUT_BYTES = 1500
_WATCH_S, _OFTEN_S = 0.1, 0.005
_SEND_TIMEOUT_S = 60
_SETTINGS = {
    "PYTHONUNBUFFERED": "1",
    "KINETO_LOG_LEVEL": "5",
    # This keeps the zygote at one thread, which forking needs.
    "OPENBLAS_NUM_THREADS": "1",
    # Long enough to stay awake between operators. The default spins for milliseconds, and on a
    # busy machine that makes every parallel operator take a time slice.
    "GOMP_SPINCOUNT": "3000",
}
# glibc caches the scraps around an aligned block, and then the freed block is too small for the
# next tensor of its size. Dozens of calls would each pay for new pages, at three times the cost.
_CPU_SETTINGS = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
_GPU_SETTINGS = {
    # Most of a new context's time goes on its queues, of which each copy engine would get eight.
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS": "2",
    # Huge pages for PyTorch's host tensors. Page faults take a third of a large model's building.
    "THP_MEM_ALLOC_ENABLE": "1",
}


class Ended(Exception):
    """A child is gone, or has broken the protocol."""


class Spawner:
    """A connection to the zygote."""

    def __init__(self, channel: Channel, process: subprocess.Popen[bytes] | None = None) -> None:
        self._channel = channel
        self._process = process
        self._greeted = process is None
        self._turn = threading.Lock()

    @classmethod
    def start(cls, gpu: str | None, on_cpu: bool) -> "Spawner":
        if importlib.util.find_spec("torch") is None:
            message = "PyTorch is not installed: `kettle doctor` says how to get it."
            raise StatusError(Status.NOT_JUDGED, message)
        defaults = _CPU_SETTINGS if on_cpu else _GPU_SETTINGS
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kettle.judge.process.zygote", str(theirs.fileno())],
                env={**defaults, **clean_environment(os.environ), **_SETTINGS, **on_gpu(gpu)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return cls(Channel(ours), process)

    def is_alive(self) -> bool:
        return self._process is None or self._process.poll() is None

    def ask(self, request: dict[str, Any], descriptors: Sequence[int] = ()) -> Any:
        with self._turn:
            try:
                if not self._greeted and (fault := self._channel.receive()):
                    message = f"PyTorch cannot be imported: {fault.decode()}"
                    raise StatusError(Status.NOT_JUDGED, message)
                self._greeted = True
                self._channel.send(json.dumps(request).encode(), descriptors)
                return json.loads(self._channel.receive())
            except (EOFError, OSError) as error:
                raise StatusError(
                    Status.NOT_JUDGED, "The judge's parent process has died."
                ) from error

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._channel.socket.close()
        if self._process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=30)


class Printed:
    """The start and the end of a child's output."""

    def __init__(self) -> None:
        self.total_bytes = 0
        self._head = self._tail = b""

    def add(self, data: bytes) -> None:
        self.total_bytes += len(data)
        room = _KEPT_OUTPUT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT_OUTPUT_BYTES:]

    def __str__(self) -> str:
        cut_bytes = self.total_bytes - len(self._head) - len(self._tail)
        gap = f"\n[{cut_bytes} bytes cut]\n".encode() if cut_bytes else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Child:
    """A forked process. Requests go to it as pickles, and nothing comes back as one."""

    def __init__(self, spawner: Spawner, role: str, **settings: object) -> None:
        ours, theirs = socket.socketpair()
        self._output, written = os.pipe()
        try:
            self.pid: int = spawner.ask({"role": role, **settings}, [theirs.fileno(), written])
        finally:
            theirs.close()
            os.close(written)
        ours.settimeout(_SEND_TIMEOUT_S)
        os.set_blocking(self._output, False)
        self.printed = Printed()
        self._spawner = spawner
        self._channel = Channel(ours, _MAX_REPLY_BYTES)
        self._poller = select.poll()
        self._poller.register(ours, select.POLLIN)
        self._poller.register(self._output, select.POLLIN)
        self._running = True

    def send(self, request: object, descriptors: Sequence[int] = ()) -> None:
        try:
            self._channel.send(pickle.dumps(request), descriptors)
        except OSError as error:
            raise Ended from error

    def receive(
        self,
        timeout_s: float,
        watch: Callable[[], None] = lambda: None,
        often: Callable[[], None] | None = None,
    ) -> bytes:
        """Raises TimeoutError or Ended, or what `watch` raises.

        That is called ten times a second, and `often` two hundred times.
        """
        deadline = time.monotonic() + timeout_s
        next_watch = time.monotonic() + _WATCH_S
        try:
            while (message := self._channel.take()) is None:
                events = self._poller.poll((_OFTEN_S if often else _WATCH_S) * 1000)
                for descriptor, _ in events:
                    if descriptor == self._output:
                        self._drain()
                    else:
                        self._channel.fill()
                if often and (not events or events[0][0] == self._output):
                    often()
                if (now := time.monotonic()) >= next_watch:
                    next_watch = now + _WATCH_S
                    check_for_stop()
                    watch()
                    if now > deadline:
                        raise TimeoutError
        except (EOFError, ValueError) as error:
            raise Ended from error
        return message

    def signal(self, number: signal.Signals) -> None:
        # The zygote reaps a child only on request, so this number cannot have been reused.
        if self._running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def end(self, wait: bool = False) -> int | None:
        """Kill it and all that it started. With `wait`, return its exit code."""
        if not self._running:
            return None
        self._running = False
        code = None
        with contextlib.suppress(StatusError):
            code = self._spawner.ask({"pid": self.pid, "wait": wait})
        self._drain()
        os.close(self._output)
        self._channel.socket.close()
        for descriptor in self._channel.descriptors:
            os.close(descriptor)
        return code

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._output, 1 << 20):
                self.printed.add(data)
            else:
                self._poller.unregister(self._output)


def describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"was ended by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"exited with status {code}"

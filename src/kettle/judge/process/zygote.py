"""The process that has imported torch, never touches a device, and forks the others.

When a client's socket closes, all that the client asked for is killed. So nothing outlives
kettle, however it ends.
"""

import contextlib
import gc
import importlib
import json
import os
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from typing import Any, NoReturn

from kettle.judge.process.channel import Channel
from kettle.sandbox.rules import die_with_parent

_ROLES = {"referee": "kettle.judge.referee.main", "runner": "kettle.judge.runner.main"}


class Zygote:
    def __init__(self, coordinator: Channel, folder: str) -> None:
        self._coordinator = coordinator
        self._folder = folder
        self._selector = selectors.DefaultSelector()
        self._selector.register(coordinator.socket, selectors.EVENT_READ, coordinator)
        self._owners: dict[int, Channel] = {}
        self._dying: set[int] = set()

    def serve(self) -> None:
        try:
            while True:
                for key, _ in self._selector.select(0.2 if self._dying else None):
                    if not self._answer(key.data) and key.data is self._coordinator:
                        return
                self._dying = {pid for pid in self._dying if not os.waitpid(pid, os.WNOHANG)[0]}
        finally:
            for pid in list(self._owners):
                self._kill(pid)
            for pid in self._dying:
                os.waitpid(pid, 0)

    def _answer(self, client: Channel) -> bool:
        try:
            request = json.loads(client.receive())
            answer = self._fork(client, request) if "role" in request else self._end(**request)
            client.send(json.dumps(answer).encode())
        except (EOFError, OSError):
            self._selector.unregister(client.socket)
            client.socket.close()
            for pid in [pid for pid, owner in self._owners.items() if owner is client]:
                self._kill(pid)
            return False
        return True

    def _end(self, pid: int, wait: bool) -> int | None:
        if pid not in self._owners:
            return None
        self._kill(pid)
        if not wait:
            return None
        self._dying.remove(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _kill(self, pid: int) -> None:
        del self._owners[pid]
        self._dying.add(pid)
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)

    def _fork(self, client: Channel, request: dict[str, Any]) -> int:
        connection, output = client.descriptors
        client.descriptors.clear()
        kept = [connection]
        if request["role"] == "referee":
            ours, theirs = socket.socketpair()
            self._selector.register(ours, selectors.EVENT_READ, Channel(ours))
            kept.append(theirs.detach())
        pid = os.fork()
        if pid == 0:
            self._become(request, kept, output)
        for descriptor in (*kept, output):
            os.close(descriptor)
        self._owners[pid] = client
        return pid

    def _become(self, request: dict[str, Any], kept: list[int], output: int) -> NoReturn:
        try:
            os.setsid()
            die_with_parent()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            for key in list(self._selector.get_map().values()):
                key.data.socket.close()
            self._selector.close()
            channels = [Channel(socket.socket(fileno=descriptor)) for descriptor in kept]
            for channel in channels:
                channel.socket.set_inheritable(False)
            sys.modules[_ROLES[request.pop("role")]].serve(*channels, self._folder, **request)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def main() -> None:
    coordinator = Channel(socket.socket(fileno=int(sys.argv[1])))
    # Collections during torch's import take a seventh of its time, and free next to nothing.
    gc.disable()
    try:
        for module in _ROLES.values():
            importlib.import_module(module)
    except Exception as error:
        coordinator.send(f"{type(error).__name__}: {error}".encode())
        return
    # Children then share these pages, and their collections skip them.
    gc.freeze()
    gc.enable()
    folder = tempfile.mkdtemp(prefix="kettle-")
    try:
        coordinator.send(b"")
        Zygote(coordinator, folder).serve()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main()

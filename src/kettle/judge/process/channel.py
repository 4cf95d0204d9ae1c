"""Length-prefixed messages over a Unix socket, with descriptors attached where needed."""

import select
import socket
import struct
from collections.abc import Sequence

_HEADER = struct.Struct("!Q")
_MAX_DESCRIPTORS = 4


class Channel:
    def __init__(self, connection: socket.socket, max_bytes: int = 1 << 40) -> None:
        self.socket = connection
        self.descriptors: list[int] = []
        """Those that have arrived and were not taken yet."""
        self._max_bytes = max_bytes
        self._buffer = bytearray()

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        data = _HEADER.pack(len(message)) + message
        sent = socket.send_fds(self.socket, [data[:1]], descriptors) if descriptors else 0
        self.socket.sendall(data[sent:])

    def receive(self) -> bytes:
        """Raises EOFError once the other end has closed."""
        while (message := self.take()) is None:
            self.fill()
        return message

    def has_input(self, wait_s: float = 0) -> bool:
        return bool(self._buffer or select.select([self.socket], [], [], wait_s)[0])

    def fill(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 18, _MAX_DESCRIPTORS)
        except ConnectionError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._buffer += data
        self.descriptors += descriptors

    def take(self) -> bytes | None:
        """A message that has arrived whole. Raises ValueError for one over the limit."""
        if len(self._buffer) < _HEADER.size:
            return None
        end = _HEADER.size + _HEADER.unpack_from(self._buffer)[0]
        if end > self._max_bytes:
            raise ValueError("the message is too long")
        if len(self._buffer) < end:
            return None
        message = bytes(self._buffer[_HEADER.size : end])
        del self._buffer[:end]
        return message

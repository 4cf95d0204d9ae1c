"""A scripted model server on loopback that speaks all three protocols."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire
from tests.support.wire import Say


@dataclass
class Send:
    """An answer given as it stands, such as an error."""

    status: int
    body: object = "failed"
    headers: dict = field(default_factory=dict)


@dataclass
class Drop:
    """Closes the connection after a share of a good reply's bytes."""

    share: float = 0.0


class FailInside:
    """Status 200, with an error in the body or in mid-stream."""


class Hang:
    """Never answers."""


@dataclass
class Drip:
    """Never finishes, and is never silent: pings in a stream, or bytes in the headers or a body."""

    where: str = "stream"


def error(status, message="failed", headers=None, **fields):
    return Send(status, {"error": {"message": message, **fields}}, headers or {})


@dataclass
class Request:
    path: str
    headers: dict
    body: dict


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class ScriptedServer:
    """Answers each request with the script's next step, and past its end by `rule(request)`."""

    def __init__(self, *script, rule=lambda _: error(418, "the script is over")):
        self.script = list(script)
        self.rule = rule
        self.requests = []
        self.asked = threading.Event()
        self.closing = threading.Event()
        self.hung_up = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.scripted = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server.scripted
        size_bytes = int(self.headers.get("content-length", -1))
        if len(data := self.rfile.read(size_bytes)) != size_bytes:
            return  # The client was killed.
        body = json.loads(data)
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(request := Request(self.path, headers, body))
        server.asked.set()
        protocol = wire.BY_PATH[self.path.partition("?")[0]]
        if complaint := protocol.complaint(body):
            step = error(400, complaint)
        else:
            step = server.script.pop(0) if server.script else server.rule(request)
        with suppress(ConnectionError):
            self._play(step, protocol, len(server.requests), body.get("stream"))

    def _play(self, step, protocol, number, streamed):
        match step:
            case Say():
                write = protocol.stream if streamed else protocol.reply
                self._send(200, write(step, number))
            case Send():
                self._send(step.status, step.body, step.headers)
            case FailInside():
                self._send(200, protocol.failure())
            case Drop(share=share) if share:
                self._send(200, protocol.stream(Say("cut " * 50), number), share=share)
            case Hang():
                self.server.scripted.closing.wait()
            case Drip(where=where):
                self._drip(where, protocol)

    def _drip(self, where, protocol):
        start, drop = {
            "stream": (b"content-type: text/event-stream\r\n\r\n", protocol.ping),
            "body": (b"content-type: application/json\r\n\r\n", b"\n"),
            "headers": (b"x-wait: ", b"."),
        }[where]
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + start)
        try:
            while not self.server.scripted.closing.wait(0.02):
                self.wfile.write(drop)
        except ConnectionError:
            self.server.scripted.hung_up.set()

    def _send(self, status, body, headers=(), share=1.0):
        if isinstance(body, list):
            kind = "text/event-stream"
            text = "".join(map(_event, body))
        elif isinstance(body, dict):
            kind, text = "application/json", json.dumps(body)
        else:
            kind, text = "text/html", body
        data = text.encode()
        self.send_response(status)
        for name, value in {
            "content-type": kind,
            "content-length": len(data),
            **dict(headers),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data[: int(len(data) * share)])

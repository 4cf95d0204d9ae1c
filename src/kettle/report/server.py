"""Serves a run's report, and keeps it up to date while the run grows."""

import ipaddress
import os
import re
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote_to_bytes

from kettle.record.errors import StatusError, usage_error
from kettle.record.folder import RunFolder
from kettle.record.index import log_stamps
from kettle.record.speedup import DEFAULT_BASIS, Basis
from kettle.report.pages import write_report
from kettle.report.rendering import script_of

_PAGE = re.compile(r"/(index\.html|search\.html|episodes/[^/\0]+\.html)")
_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")
_PAUSE_S = 1.0
_REST_PER_WORK = 4


class ReportServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self,
        folder: RunFolder,
        host: str,
        port: int,
        runs: Sequence[RunFolder] = (),
        basis: Basis = DEFAULT_BASIS,
    ) -> None:
        """`folder` holds the report, which is of `runs`, or else of that folder itself."""
        self.folder, self._runs, self._basis = folder, runs or [folder], basis
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            cause = getattr(error, "strerror", error)
            message = f"Cannot listen on {host}, port {port} ({cause}); change --host or --port."
            raise usage_error(message) from None
        self.local = _is_loopback(str(self.server_address[0]))

    @property
    def url(self) -> str:
        host, port = str(self.server_address[0]), self.server_address[1]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/"

    def follow(self, warn: Callable[[str], None], stop: threading.Event) -> None:
        """Serves until `stop` is set. It leaves most of a core to the sweep that it watches."""
        threading.Thread(target=self.serve_forever, daemon=True).start()
        written, warned, pause_s = None, None, 0.0
        try:
            while not stop.wait(pause_s):
                start_s = time.monotonic()
                try:
                    if (state := self._state()) != written:
                        write_report(*self._runs, out=self.folder, basis=self._basis)
                        written, warned = state, None
                except (StatusError, OSError) as error:
                    if str(error) != warned:
                        warn(warned := str(error))
                pause_s = max(_PAUSE_S, _REST_PER_WORK * (time.monotonic() - start_s))
        finally:
            self.shutdown()

    def _state(self) -> object:
        planned_ns = [run.plan.exists() and run.plan.stat().st_mtime_ns for run in self._runs]
        return [log_stamps(run) for run in self._runs], planned_ns, self.folder.index.exists()


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer
    timeout = 30

    def do_GET(self) -> None:
        # A web page elsewhere can point its own name at this machine, but not forge this header.
        host = _HOST.fullmatch(self.headers.get("Host", ""))
        if self.server.local and not (host and _is_loopback(host[1] or host[2])):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the report through localhost")
            return
        try:
            with self._path().open("rb") as file:
                status = os.fstat(file.fileno())
                tag = f'"{status.st_mtime_ns:x}-{status.st_size:x}"'
                page = None if self.headers.get("If-None-Match") == tag else file.read()
        except (OSError, RuntimeError):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        self._send(page, tag)

    do_HEAD = do_GET

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *arguments: object) -> None:
        """An open page asks every two seconds."""

    def _path(self) -> Path:
        target = os.fsdecode(unquote_to_bytes(self.path.partition("?")[0]))
        root = self.server.folder.index.parent.resolve()
        if match := _PAGE.fullmatch("/index.html" if target == "/" else target):
            path = (root / match[1]).resolve()
            if path.is_relative_to(root):
                return path
        raise FileNotFoundError(target)

    def _send(self, page: bytes | None, tag: str) -> None:
        self.send_response(HTTPStatus.NOT_MODIFIED if page is None else HTTPStatus.OK)
        self.send_header("ETag", tag)
        self.send_header("Cache-Control", "no-cache")
        if page is not None:
            # Only a page with this mark asks for news, so a published one makes no request.
            page = page.replace(b"<html ", f"<html data-live='{tag}' ".encode(), 1)
            if self.path.startswith(("/episodes/", "/search.html")):
                script = f"<script>{script_of('trace').code}</script></body>"
                page = page.replace(b"</body>", script.encode(), 1)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        if page and self.command == "GET":
            self.wfile.write(page)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

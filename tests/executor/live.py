"""`kettle serve` as a user starts it, on a free port of loopback."""

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import IO

import httpx2

TOKEN = "test-token-0123456789abcdef"


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    errors: IO[bytes]

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return os.pread(self.errors.fileno(), 1 << 24, 0).decode()

    def ask(self, method, route, token=TOKEN, **request):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"{self.url}{route}"
        return httpx2.request(method, url, headers=headers, timeout=300, trust_env=False, **request)

    def load(self):
        health = self.ask("GET", "/v1/health").json()
        return health["busy"], health["waiting"]


@contextlib.contextmanager
def serving(*flags, token=TOKEN, port=0):
    command = [sys.executable, "-m", "kettle", "serve", "--port", str(port), *map(str, flags)]
    environment = os.environ | {"KETTLE_TOKEN": token}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        server = Server(process.stdout.readline().rpartition(" ")[2].strip(), process, errors)
        try:
            assert server.url, server.log
            yield server
        finally:
            process.terminate()

import json

import pytest

from tests.executor.live import TOKEN, serving

JUDGES, QUEUE = 2, 4


@pytest.fixture(scope="session")
def token_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("server") / "token"
    file.write_text(f"\ufeff{TOKEN}\r\n")
    return file


@pytest.fixture(scope="session")
def server(token_file):
    flags = ("--judges", JUDGES, "--queue", QUEUE, "--max-memory-gb", 8, "--token-file", token_file)
    with serving(*flags, token="the-file-comes-first") as server:
        yield server
        assert all(json.loads(line)["route"] for line in server.log.splitlines())
        assert TOKEN not in server.log

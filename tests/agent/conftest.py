from contextlib import closing

import pytest

from kettle.agent.providers.choice import ModelOptions, open_provider
from tests.agent.served import ENVIRONMENT, PROTOCOLS
from tests.support.episodes import play
from tests.support.server import ScriptedServer


@pytest.fixture(params=list(PROTOCOLS))
def prefix(request):
    return request.param


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def run(tmp_path, server, prefix):
    """Plays an episode through the real SDK, against a server that follows the script."""

    def run(*script, name="unlisted", environment=ENVIRONMENT, options=(), **settings):
        server.script = list(script)
        chosen = ModelOptions(model=f"{prefix}/{name}", **{"base_url": server.url, **dict(options)})
        with closing(open_provider(chosen, environment)) as provider:
            return play(tmp_path, provider, **settings)

    return run

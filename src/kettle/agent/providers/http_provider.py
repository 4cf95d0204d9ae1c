"""What the three protocols share: a request's settings, its way to the server, and its price."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from kettle.agent.json_values import merged, sendable
from kettle.agent.providers.base import ModelCall
from kettle.agent.providers.endpoint import Endpoint
from kettle.agent.providers.faults import reading_reply
from kettle.agent.providers.prices import list_price_usd
from kettle.agent.providers.transport import Api, StreamReader, Transport
from kettle.record.episode import Episode
from kettle.record.events import Agent, ModelReply

_MAX_TOKENS = 10**9


class HttpProvider(ABC):
    protocol: ClassVar[str]
    api: ClassVar[Api]
    reader: ClassVar[Callable[[], StreamReader]]

    def __init__(self, agent: Agent, endpoint: Endpoint) -> None:
        self.agent = agent
        self.secrets = endpoint.secrets
        self.model = agent.model.partition("/")[2]
        self._check_usage()
        self._transport = Transport(self.api, endpoint)

    def close(self) -> None:
        self._transport.close()

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        request = sendable(self._body(episode, call))
        with reading_reply(self.protocol):
            body = self._transport.request(request, type(self).reader(), call.timeout_s)
            reply = self._read(body, len(episode.turns) + 1)
            if reply.tokens and reply.tokens.total > _MAX_TOKENS:
                raise ValueError("its token counts are not possible")
        return reply.model_copy(update={"cost_usd": list_price_usd(self.agent, reply.tokens)})

    def _body(self, episode: Episode, call: ModelCall) -> dict[str, Any]:
        sampling = self.agent.model_dump(include={"temperature", "top_p"})
        own = {"model": self.model, "stream": True, **sampling, **self._request(episode, call)}
        body = merged(own, self.agent.extra_body or {})
        if not body["stream"]:
            body |= {"stream": False, "stream_options": None}
        return {key: value for key, value in body.items() if value is not None}

    def _check_usage(self) -> None:  # noqa: B027
        """Raises StatusError for settings that no request could carry."""

    @abstractmethod
    def _request(self, episode: Episode, call: ModelCall) -> dict[str, Any]:
        """The protocol's own fields. Those that are None are not sent."""

    @abstractmethod
    def _read(self, body: dict[str, Any], turn: int) -> ModelReply: ...

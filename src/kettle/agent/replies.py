"""What a reply becomes before it is recorded: bounded in size, with the calls its code implies."""

import json
import re
from collections.abc import Iterator

from kettle.agent.tool_sets import SINGLE_TURN, SUBMIT
from kettle.record.episode import Episode
from kettle.record.events import TEXT, AutoSubmit, Ending, ModelReply, Stop, ToolCall

MAX_REPLY_BYTES = 4 << 20
"""As it is stored, which is about twice what the model wrote."""
MAX_CALLS = 64

_PRACTICE = "profile_kernel"
_KEPT_CHARS = 20_000
_FENCE = re.compile(r"^ {0,3}(`{3,})([^`\n]*)$\n?", re.MULTILINE)
_MODEL = re.compile(r"\bclass\s+ModelNew\b")
_BARE_MODEL = re.compile(r"^class ModelNew\b", re.MULTILINE)
_TAGS = r"(?:seed:)?think|thinking|reasoning"
OPENS_REASONING = re.compile(rf"\s*(?:<(?:{_TAGS})>|\[THINK\])")
_CLOSES_REASONING = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]")


def prepared(reply: ModelReply, tool_set: str) -> ModelReply:
    if (
        len(reply.calls) > MAX_CALLS
        or len(json.dumps(reply.model_dump(), default=str)) > MAX_REPLY_BYTES
    ):
        # It was paid for, so it is a turn, and keeps its tokens and cost.
        kept = {"text": reply.text[:_KEPT_CHARS], "reasoning": reply.reasoning[:_KEPT_CHARS]}
        gone: dict[str, object] = {"calls": [], "native": [], "served_model": None}
        return reply.model_copy(update=kept | gone | {"stop": Stop.CUT_OFF, "oversize": True})
    if reply.calls or tool_set not in (SINGLE_TURN, TEXT):
        return reply
    calls = implied_submission(reply.text) if tool_set == SINGLE_TURN else _practice_run(reply)
    return reply.model_copy(update={"calls": calls})


def implied_submission(text: str) -> list[ToolCall]:
    """The call that a plain reply stands for."""
    return [implied_call(SUBMIT, code)] if (code := _fenced_code(text)) else []


def auto_submit(episode: Episode, cause: Ending) -> AutoSubmit | None:
    """A `text` episode hands in its fastest correct kernel or, with none, its last."""
    if episode.header.tool_set != TEXT or episode.header.step or not cause.scored:
        return None
    calls = [call for turn in episode.turns for call in turn.reply.calls if call.implied]
    if not calls or calls[-1].name == SUBMIT:
        return None
    code = best.code if (best := episode.best) else json.loads(calls[-1].arguments)["kernel_code"]
    return AutoSubmit(call=implied_call(SUBMIT, code), cause=cause)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer. A block that is never closed leaves no answer."""
    blocks, at = [], 0
    # Many chat templates open the first block themselves, at the end of the prompt.
    while (opened := OPENS_REASONING.match(text, at)) or (
        at == 0 and _CLOSES_REASONING.search(text)
    ):
        start = opened.end() if opened else 0
        closed = _CLOSES_REASONING.search(text, start)
        end, at = closed.span() if closed else (len(text), len(text))
        blocks.append(text[start:end].strip())
    return "\n\n".join(blocks), text[at:].lstrip("\r\n") if blocks else text


def _practice_run(reply: ModelReply) -> list[ToolCall]:
    text = split_reasoning(reply.text)[1]
    is_bare_code = reply.stop is Stop.DONE and _BARE_MODEL.search(text)
    code = _fenced_code(text) or (text if is_bare_code else None)
    return [implied_call(_PRACTICE, code)] if code else []


def implied_call(tool: str, code: str) -> ToolCall:
    arguments = json.dumps({"kernel_code": code})
    return ToolCall(id="implied", name=tool, arguments=arguments, implied=True)


def _fenced_code(text: str) -> str | None:
    """Drafts come first and usage examples last, so it is the last block that has the class."""
    blocks = [block for block in _fenced_blocks(text) if block.strip()]
    models = [block for block in blocks if _MODEL.search(block)]
    return models[-1] if models else max(blocks, key=len, default=None)


def _fenced_blocks(text: str) -> Iterator[str]:
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif len(fence[1]) >= len(opening[1]) and not fence[2].strip():
            yield text[opening.end() : fence.start()]
            opening = None

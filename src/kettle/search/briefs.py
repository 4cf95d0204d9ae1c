"""What an episode of a search is told, beyond the problem."""

from kettle.agent.prompts import fenced
from kettle.search.history import History
from kettle.search.policy import Move
from kettle.tools.replies import describe_verdict

_FASTEST, _LATEST = 8, 16
_SEARCH = (
    "You are one of many short episodes in a search for the fastest kernel. Each kernel that is "
    "judged counts, and there is nothing to submit. {how} Set constants such as block sizes once "
    'at the top level, and list their values, as in TUNE = {{"BLOCK": [64, 128, 256]}}: the search '
    "tunes them for you."
)
WITH_TOOLS = _SEARCH.format(
    how="Say in one sentence what each kernel tries, for the episodes after you. When you have "
    "no further idea, reply without a tool call."
)
AS_TEXT = _SEARCH.format(
    how="In each reply, say in one sentence what you try, and then give the whole file in one "
    "fenced code block. It is checked and timed, and you are told the result."
)
_ON_DEVICE = "Kernels are ranked by their time on the GPU alone, without the time to launch them."
# Episodes that start together have the same notes, and would all try the same thing.
_ANGLES = (
    "whatever the profile shows to be the limit",
    "the bytes that it moves, and how it loads and stores them",
    "how it divides the work: tiles, parallelism and reuse",
    "its launches, temporaries and work on the host",
    "its arithmetic: the units that do it, and what need not be computed",
)


def brief(move: Move, number: int, history: History) -> str:
    parts = [_ON_DEVICE] if history.clock == "device" else []
    if notes := history.notes(_FASTEST, _LATEST):
        listed = "\n".join(f"- {note}" for note in notes)
        parts.append(f"Some of what has been tried, with each time and speedup:\n{listed}")
    angle = _ANGLES[number % len(_ANGLES)]
    if (parent := move.parent) is None:
        return "\n\n".join([*parts, f"Write a correct kernel first. Then look at {angle}."])
    parts.append(f"This is the candidate {parent.name}:\n\n{fenced(parent.code)}")
    parts.append(describe_verdict(parent.telling_verdict))
    if not parent.is_correct:
        parts.append("Make it correct on this device, and then fast.")
    elif move.kind == "explore":
        parts.append(
            "It is the fastest so far, and others are refining it. Write a kernel of a different "
            "design, which none of the notes describes."
        )
    else:
        parts.append(f"Make it faster, in a way that has not been tried. Look first at {angle}.")
    return "\n\n".join(parts)

"""Finds and reads the turns of a replay: a TOML file, a recorded episode or a built-in one."""

import difflib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from kettle.agent import best_known
from kettle.judge.bundle import read_bundled
from kettle.record.errors import usage_error
from kettle.record.events import ModelReply, ToolCall
from kettle.record.folder import LOG_NAME, RunFolder
from kettle.record.log import read_episode
from kettle.record.text import read_source
from kettle.record.toml_text import Mistakes, parse
from kettle.record.verdict import TargetName

BUILT_IN = Path(__file__).parent / "replays"

_TARGETS: tuple[TargetName, ...] = get_args(TargetName)
_FILE_KEYS = {"format": int, "turn": list}
_TURN_KEYS = {"reasoning": str, "text": str, "call": list}
_CALL_KEYS = {"tool": str, "kernel_code": str, "kernel_file": str, "edit": list, "arguments": dict}
_EDIT_KEYS = {"old": str, "new": str}
_TYPE_NAMES = {
    int: "a whole number",
    str: "a string",
    dict: "a table",
    list: "a list of tables, each under a heading in double brackets",
}


def find_replay(name: str) -> dict[TargetName, list[ModelReply]]:
    """The turns for each target. Built-in names come first, and `./demo` is always a path."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    variants = {
        target: read_replay(path)
        for target in _TARGETS
        if (path := built_in.get(f"{name}-{target}") or built_in.get(name))
    }
    if variants:
        return variants
    path = Path(name).expanduser()
    if not path.exists():
        names = sorted({stem.removesuffix("-cpu").removesuffix("-cuda") for stem in built_in})
        names.append(best_known.NAME)
        raise usage_error(
            f"There is no replay {name}: give a replay file, an episode's folder or a built-in "
            f"name ({', '.join(names)}); an absolute path is written replay//path."
        )
    return dict.fromkeys(_TARGETS, read_replay(path))


def read_replay(path: Path) -> list[ModelReply]:
    try:
        if path.is_dir() or path.suffix.lower() == ".jsonl":
            turns = _recorded_turns(_log_in(path))
        else:
            turns = _written_turns(path)
        if not turns:
            raise Mistakes("it has no turns")
    except Mistakes as mistake:
        raise usage_error(f"{path}: {mistake}.") from None
    return turns


def _log_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    if (path / LOG_NAME).exists():
        return path / LOG_NAME
    logs = RunFolder(path).logs()
    if len(logs) != 1:
        raise Mistakes(f"it holds {len(logs)} episodes; name the folder of one")
    return logs[0]


def _recorded_turns(log: Path) -> list[ModelReply]:
    """Tokens, cost and times belong to the first run, so they stay behind."""
    replies = [turn.reply for turn in read_episode(log).turns]
    return [
        ModelReply(text=r.text, reasoning=r.reasoning, calls=r.calls, stop=r.stop) for r in replies
    ]


def _written_turns(path: Path) -> list[ModelReply]:
    document = parse(read_source(path, "replay"))
    version = document.get("format", 1)
    if isinstance(version, int) and version != 1:
        raise Mistakes(f"it has format {version}, and this kettle reads format 1")
    _check(document, _FILE_KEYS, "the top of the file")
    return [
        _turn(table, number, path.parent)
        for number, table in enumerate(document.get("turn", []), start=1)
    ]


def _turn(table: Any, number: int, folder: Path) -> ModelReply:
    _check(table, _TURN_KEYS, f"turn {number}")
    calls = []
    for index, call in enumerate(table.get("call", []), start=1):
        arguments = _arguments(call, f"turn {number}, call {index}", folder)
        calls.append(ToolCall(id=f"call_{number}_{index}", name=call["tool"], arguments=arguments))
    return ModelReply(
        text=table.get("text", "").strip(),
        reasoning=table.get("reasoning", "").strip(),
        calls=calls,
    )


def _arguments(call: Any, place: str, folder: Path) -> str:
    _check(call, _CALL_KEYS, place)
    if "tool" not in call:
        raise Mistakes(f'{place} names no tool; add one, such as tool = "compile_kernel"')
    if "kernel_code" in call and "kernel_file" in call:
        raise Mistakes(f"{place} has both kernel_code and kernel_file; keep one")
    arguments = dict(call.get("arguments", {}))
    if "kernel_code" in call:
        arguments["kernel_code"] = call["kernel_code"]
    if "kernel_file" in call:
        path = folder / call["kernel_file"]
        arguments["kernel_code"] = read_bundled(path, f"kernel of {place},", spread=True)
    for number, edit in enumerate(call.get("edit", []), start=1):
        code = str(arguments.get("kernel_code", ""))
        arguments["kernel_code"] = _edited(code, edit, f"{place}, edit {number}")
    return json.dumps(arguments, default=str)


def _edited(code: str, edit: Any, place: str) -> str:
    _check(edit, _EDIT_KEYS, place)
    if edit.keys() != _EDIT_KEYS.keys():
        raise Mistakes(f"{place} needs both old and new")
    if (count := code.count(edit["old"])) != 1:
        raise Mistakes(f"in {place}, old must stand once in the kernel, and stands {count} times")
    return code.replace(edit["old"], edit["new"])


def _check(table: Any, keys: Mapping[str, type], place: str) -> None:
    if not isinstance(table, dict):
        raise Mistakes(f"{place} must be a table")
    for key, value in table.items():
        if key not in keys:
            near = difflib.get_close_matches(key, keys, n=1)
            advice = f"the nearest is {near[0]!r}" if near else f"the keys are {', '.join(keys)}"
            raise Mistakes(f"{place} has the unknown key {key!r}; {advice}")
        if not isinstance(value, keys[key]):
            raise Mistakes(f"in {place}, {key} must be {_TYPE_NAMES[keys[key]]}")

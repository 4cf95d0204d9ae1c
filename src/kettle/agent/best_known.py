"""The best known kernel for each problem that has one, as a replay of one submission."""

import json
from pathlib import Path

from kettle.agent.tool_sets import SUBMIT
from kettle.judge.bundle import read_bundled
from kettle.record.events import ModelReply, ToolCall

NAME = "best-known"
_HERE = Path(__file__).parent
# A wheel carries the folder inside the package. A checkout has it at the top.
_FOLDERS = (_HERE / "kernels", _HERE.parents[2] / "kernels")


def best_known() -> dict[str, list[ModelReply]]:
    """By the problem's name in the library."""
    folder = next(filter(Path.is_dir, _FOLDERS), _FOLDERS[0])
    return {path.stem: [_submission(path)] for path in sorted(folder.glob("*.py"))}


def _submission(path: Path) -> ModelReply:
    arguments = json.dumps({"kernel_code": read_bundled(path, spread=True)})
    return ModelReply(calls=[ToolCall(id="call_1_1", name=SUBMIT, arguments=arguments)])

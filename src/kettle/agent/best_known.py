"""Our best known kernels: for the library's problems, and for the layers of a model."""

import ast
import json
from pathlib import Path

from kettle.agent.tool_sets import SUBMIT
from kettle.judge.bundle import read_bundled
from kettle.record.events import ModelReply, ToolCall
from kettle.record.verdict import TargetName

NAME = "best-known"
_HERE = Path(__file__).parent
# A wheel carries the folder inside the package. A checkout has it at the top.
_FOLDERS = (_HERE / "kernels", _HERE.parents[2] / "kernels")


def best_known() -> dict[str, list[ModelReply]]:
    """By the problem's name in the library, each as a replay of one submission."""
    return {path.stem: [_submission(path)] for path in _candidates("cuda") if not _replaced(path)}


def fitting(name: str, target: TargetName) -> list[Path]:
    """Those written for a class or function of this name. Only a verdict shows that one fits."""
    return [path for path in _candidates(target) if name in _replaced(path)]


def _candidates(target: TargetName) -> list[Path]:
    folder = next(filter(Path.is_dir, _FOLDERS), _FOLDERS[0])
    return sorted((folder / "cpu" if target == "cpu" else folder).glob("*.py"))


def _replaced(path: Path) -> tuple[str, ...]:
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="REPLACES")], value=names):
                return tuple(ast.literal_eval(names))
    return ()


def _submission(path: Path) -> ModelReply:
    arguments = json.dumps({"kernel_code": read_bundled(path, spread=True)})
    return ModelReply(calls=[ToolCall(id="call_1_1", name=SUBMIT, arguments=arguments)])

"""A task folder of GPU MODE as an ordinary problem."""

import ast
import json
from pathlib import Path

import yaml
from pydantic import Field, JsonValue

from kettle.formats.literals import assignment, literal
from kettle.formats.naming import by_sizes
from kettle.formats.schema import parsed
from kettle.record.base import Record
from kettle.record.errors import usage_error
from kettle.record.text import read_source
from kettle.record.wording import listed

_REFERENCE = "reference.py"
_NEEDED = ("generate_input", "ref_kernel", "check_implementation")

_PROBLEM = """\
# A task of GPU MODE. `reference.py`, below, has its inputs, its reference and its checker.
import torch

from kettle.formats.runtime.task import TaskBenchmark

{files}{workloads}{untimed}\
BENCHMARK = TaskBenchmark(FILES, stated_rtol={rtol!r})


class Model(torch.nn.Module):
    {description}

    def forward(self, data):
        return BENCHMARK.ref_kernel(data){note}


def get_inputs(**arguments):
    return [BENCHMARK.generate_input(arguments)]
"""
_NARROWED = "  # A float64 result becomes float32, unless an input is float64."
_OWN_CHECK = """

def check_output(output, expected, data):
    refusal = BENCHMARK.check_implementation(data, output)
    assert not refusal, refusal
"""


class TaskFile(Record):
    name: str = Field(pattern=r"^\w[\w.-]*$")
    source: str


class TaskConfig(Record):
    main: str = "eval.py"


class TaskSheet(Record):
    """What kettle reads of `task.yml`."""

    files: list[TaskFile]
    lang: str = "py"
    description: str = ""
    config: TaskConfig = TaskConfig()
    multi_gpu: bool = False
    tests: list[dict[str, JsonValue]] = Field(default_factory=list)
    benchmarks: list[dict[str, JsonValue]] = Field(default_factory=list)


def translate_task(path: Path, text: str) -> str:
    task, what = _read_sheet(path, text), f"The task {path.parent.name}"
    if task.multi_gpu:
        raise usage_error(f"{what} runs on several GPUs at once, and kettle judges on one.")
    if task.lang != "py":
        raise usage_error(f"{what} has a harness in {task.lang}, and kettle reads only Python's.")
    if not (task.tests or task.benchmarks):
        raise usage_error(f"{what} lists no tests and no benchmarks.")
    files = {
        file.name: read_source(path.parent / file.source, "task's file")
        for file in task.files
        if file.name.endswith(".py") and file.name != task.config.main and "@" not in file.source
    }
    reference = _definitions_in(files.get(_REFERENCE, ""), what)
    if missing := [name for name in _NEEDED if name not in reference]:
        raise usage_error(
            f"{what} has a harness of its own: its {_REFERENCE} lacks {listed(missing)}."
        )
    timed = by_sizes((each, each) for each in task.benchmarks)
    untimed = by_sizes(((each, each) for each in task.tests), prefix="test:")
    used = _used_by("check_implementation", reference)
    compares = any(isinstance(node, ast.Name) and node.id == "ref_kernel" for node in used)
    problem = _PROBLEM.format(
        files=assignment("FILES", files),
        workloads=assignment("WORKLOADS", timed | untimed),
        untimed=assignment("UNTIMED", list(untimed)) if timed and untimed else "",
        note=_NARROWED if "float64" in ast.unparse(reference["ref_kernel"]) else "",
        rtol=_stated_rtol(used),
        description=literal(task.description.strip() or path.parent.name),
    )
    # A checker that does not look at the reference's answer allows others, as for a QR.
    return problem if compares else problem + _OWN_CHECK


def _read_sheet(path: Path, text: str) -> TaskSheet:
    what = f"The task {path.parent.name}/{path.name}"
    try:
        # Aliases could stand for far more data than the file holds.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise yaml.YAMLError("kettle does not read aliases")
        data = json.dumps(yaml.safe_load(text), default=str, skipkeys=True)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise usage_error(f"{what} is not valid: {' '.join(str(error).split())}.") from None
    return parsed(TaskSheet, data, what)


def _definitions_in(text: str, what: str) -> dict[str, ast.AST]:
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise usage_error(f"{what} has a {_REFERENCE} that is not Python: {error}.") from None
    found: dict[str, ast.AST] = {}
    for node in body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign):
            found |= {each.id: node.value for each in node.targets if isinstance(each, ast.Name)}
        elif isinstance(node, ast.ImportFrom):
            found |= {each.asname or each.name: node for each in node.names}
    return found


def _used_by(name: str, definitions: dict[str, ast.AST]) -> list[ast.AST]:
    """The nodes of that definition, and of those that it names, the reference's own aside."""
    seen, waiting, nodes = {name, "ref_kernel"}, [name], []
    while waiting:
        for node in ast.walk(definitions[waiting.pop()]):
            nodes.append(node)
            if isinstance(node, ast.Name) and node.id in definitions and node.id not in seen:
                seen.add(node.id)
                waiting.append(node.id)
    return nodes


def _stated_rtol(nodes: list[ast.AST]) -> float:
    given = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "rtol"]
    values = [each.value for each in given if isinstance(each, ast.Constant)]
    return min((each for each in values if isinstance(each, float) and each < 1), default=0.0)

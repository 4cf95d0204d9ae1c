"""A solution's JSON, or a file with a `custom_kernel`, as an ordinary candidate.

The author's Python stays at the top, unchanged, so line numbers are those of the original.
"""

import ast
import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from kettle.formats.literals import assigned, assignment
from kettle.formats.schema import Solution, SolutionFile, parsed
from kettle.record.errors import StatusError, usage_error
from kettle.record.text import normalise, read_source

_NAME = "KETTLE_SOLUTION"
_MARK = "\n\n# kettle added what follows.\n"
_SOLUTION_MODEL = """\
from kettle.formats.runtime.solution import solution_model

ModelNew = solution_model(KETTLE_SOLUTION, globals(), lambda: BENCHMARK)
"""
_TASK_MODEL = """\
from torch.nn import Module as _Module


class ModelNew(_Module):
    def forward(self, *inputs):
        return custom_kernel(inputs[0] if len(inputs) == 1 else inputs)
"""
_LOOKS_LIKE_SOLUTION = re.compile(r'\s*\{\s*"(?=.*"entry_point")', re.DOTALL)


def is_solution_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_solution(path: Path) -> Solution:
    """A source without content lies beside the JSON file."""
    solution = parsed(Solution, read_source(path, "solution"), f"The solution {path}")
    sources = [
        SolutionFile(path=f.path, content=f.content or read_source(path.parent / f.path, "source"))
        for f in solution.sources
    ]
    return solution.model_copy(update={"sources": sources})


def solution_code(solution: Solution) -> str:
    top, sources = "", []
    for file in solution.sources:
        if solution.is_entry(file) and not solution.spec.is_compiled:
            top, file = file.content, SolutionFile(path=file.path)
        sources.append(file)
    rest = solution.model_copy(update={"sources": sources}).model_dump(exclude_defaults=True)
    return normalise(top + _MARK + assignment(_NAME, rest) + _SOLUTION_MODEL)


def solution_in(code: str, tree: Callable[[], ast.Module]) -> Solution | None:
    """What `solution_code` made this from, with any edit of the code since."""
    if _NAME in code:
        with contextlib.suppress(ValidationError):
            solution = Solution.model_validate(assigned(tree(), _NAME))
            top = code.rpartition(_MARK)[0]
            sources = [
                SolutionFile(path=f.path, content=f.content or top) if solution.is_entry(f) else f
                for f in solution.sources
            ]
            return solution.model_copy(update={"sources": sources})
    return None


def from_solution_text(text: str) -> str | None:
    """None where the text is no solution. One that is at fault fails as it is imported."""
    if not _LOOKS_LIKE_SOLUTION.match(text):
        return None
    try:
        solution = parsed(Solution, text, "The solution")
        if empty := [each.path for each in solution.sources if not each.content]:
            raise usage_error(f"The solution has no content for {empty[0]}.")
    except StatusError as error:
        return f"raise ValueError({str(error)!r})\n"
    return solution_code(solution)


def with_submission_model(code: str, tree: ast.Module) -> str:
    """For a file without a model. Many a candidate calls its extension `custom_kernel` too."""
    return (
        code + _MARK + _TASK_MODEL
        if any(map(_binds_custom_kernel, _top_level(tree.body)))
        else code
    )


def is_submission(code: str) -> bool:
    return _TASK_MODEL in code


def _top_level(body: list[ast.stmt]) -> list[ast.stmt]:
    blocks = [node for node in body if isinstance(node, ast.If | ast.Try)]
    return body + [each for node in blocks for each in _top_level(node.body + node.orelse)]


def _binds_custom_kernel(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef) and node.name == "custom_kernel":
        return len(node.args.posonlyargs + node.args.args) - len(node.args.defaults) <= 1
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "custom_kernel":
        called = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
        return not (isinstance(node.value, ast.Constant) or re.search("load(_inline)?$", called))
    if isinstance(node, ast.ImportFrom):
        return any((each.asname or each.name) == "custom_kernel" for each in node.names)
    return False

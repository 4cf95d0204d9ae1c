"""A candidate's text: taking the code out of a reply, and what its syntax tree shows."""

import ast
import builtins
import itertools
import re
import symtable
import textwrap
from collections.abc import Iterator

from kettle.formats.schema import Solution
from kettle.formats.solutions import from_solution_text, solution_in, with_submission_model
from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.record.text import MAX_SOURCE_BYTES, normalise, parsing_quietly
from kettle.record.units import format_bytes
from kettle.record.verdict import Diagnostic, Status

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*[\w+.#-]*\s*")
_GLUED_FENCE = re.compile(r"(?<=[^\s`])[ \t]*```\s*\Z")
_DEFINES_MODEL = re.compile(r"^\s*(class\s+ModelNew\b|ModelNew\s*=)", re.MULTILINE)
NO_MODEL = "The file defines no class ModelNew."


class Candidate(Record):
    code: str
    """Stripped lines are left blank, so line numbers are those of the text as it was given."""
    path: str | None = None
    note: str | None = None
    needs_no_kernel: bool = False
    """For a solution's file that declares only PyTorch or a library. No text can set this."""

    @classmethod
    def from_text(cls, text: str, path: str | None = None) -> "Candidate":
        text = normalise(text)
        if len(text) > MAX_SOURCE_BYTES:
            return cls(code=text, path=path)
        if translated := from_solution_text(text):
            return cls(code=translated)
        code, note = (text, None) if _parses(text) else _unfence(text)
        may_be_submission = "custom_kernel" in code and _parses(code)
        if may_be_submission and not _bound_globals(code) & {"ModelNew", "Model"}:
            code = with_submission_model(code, _parse(code))
        return cls(code=code, path=path, note=note)

    def solution(self) -> Solution | None:
        """The other benchmark's solution that this was translated from."""
        return solution_in(self.code, self.tree)

    def tree(self) -> ast.Module:
        """Raises a `syntax_error`."""
        if len(self.code) > MAX_SOURCE_BYTES:
            message = f"The candidate is over the limit of {format_bytes(MAX_SOURCE_BYTES)}."
            raise StatusError(Status.SYNTAX_ERROR, message)
        try:
            return _parse(self.code)
        except SyntaxError as error:
            where = f" at line {error.lineno}" if error.lineno else ""
            found = self.diagnostic(error.lineno, error.msg)
            raise StatusError(Status.SYNTAX_ERROR, f"{error.msg}{where}.", [found]) from error

    def diagnostic(self, line: int | None, message: str) -> Diagnostic:
        lines = self.code.split("\n")
        if line is None or not 1 <= line <= len(lines):
            return Diagnostic(message=message)
        return Diagnostic(line=line, message=message, source=lines[line - 1].strip()[:200])

    def defines_model(self, allow_model_class: bool = False) -> bool:
        bound = _bound_globals(self.code)
        return "ModelNew" in bound or (allow_model_class and "Model" in bound)

    def unbound_names(self) -> set[str]:
        """Globals that the file uses and never sets, such as the problem's `Model`."""
        used = {
            symbol.get_name()
            for table in _tables(self.code)
            for symbol in table.get_symbols()
            if symbol.is_global() and symbol.is_referenced()
        }
        given = {*vars(builtins), "__file__", "ModelNew"}
        return used - _bound_globals(self.code) - given

    def has_cuda(self) -> bool:
        """Whether it passes CUDA sources to a build. A word in a comment or a string is none."""
        for node in ast.walk(self.tree()):
            if isinstance(node, ast.keyword) and node.arg == "cuda_sources":
                if ast.unparse(node.value) not in ("None", "[]", "''"):
                    return True
            elif isinstance(node, ast.Call):
                called, given = ast.unparse(node.func).rpartition(".")[2], len(node.args)
                if called == "load_inline" and given > 2:
                    return True
                if called == "load" and re.search(r"\.cu\b", self.code):
                    return True
        return False

    def asks_for_gpu(self) -> bool:
        """Whether the code names CUDA devices, so that failing on a CPU proves nothing."""
        return any(
            (isinstance(node, ast.Attribute) and node.attr in ("cuda", "is_cuda"))
            or (isinstance(node, ast.Constant) and node.value in ("cuda", "cuda:0"))
            for node in ast.walk(self.tree())
        )


def _parse(code: str) -> ast.Module:
    with parsing_quietly():
        try:
            # Some errors, such as `return` outside a function, show only when compiling.
            compile(code, "<candidate>", "exec", dont_inherit=True)
            return ast.parse(code)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "the code is nested too deeply") from error


def _parses(code: str) -> bool:
    try:
        _parse(code)
    except SyntaxError:
        return False
    return True


def _tables(code: str) -> Iterator[symtable.SymbolTable]:
    with parsing_quietly():
        waiting = [symtable.symtable(code, "<candidate>", "exec")]
    while waiting:
        yield (table := waiting.pop())
        waiting += table.get_children()


def _bound_globals(code: str) -> set[str]:
    return {
        symbol.get_name()
        for depth, table in enumerate(_tables(code))
        for symbol in table.get_symbols()
        if (depth == 0 or symbol.is_declared_global())
        and (symbol.is_assigned() or symbol.is_imported())
    }


def _unfence(text: str) -> tuple[str, str | None]:
    lines = _GLUED_FENCE.sub("\n```", text).split("\n")
    fences = [index for index, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences:
        return text, None

    def between(start: int, end: int) -> str:
        return "\n" * (start + 1) + textwrap.dedent("\n".join(lines[start + 1 : end]) + "\n")

    def merit(span: tuple[int, int]) -> tuple[bool, bool, int]:
        code = between(*span)
        has_model = bool(_DEFINES_MODEL.search(code))
        size = len(code.strip())
        # Of two drafts the later one counts. Without a model, the longest block is the code.
        return has_model, has_model and _parses(code), span[1] if has_model else size

    edges = [-1, *fences[:40], len(lines)]
    spans = list(itertools.pairwise(edges))
    # A fence may also stand inside the code, in a docstring.
    whole = [(fences[0], fences[-1]), (-1, fences[-1]), (fences[0], len(lines))]
    spans += [span for span in whole if span[0] < span[1] and _parses(between(*span))]
    start, end = max(spans, key=merit)
    outside = [line for line in lines[: max(start, 0)] + lines[end + 1 :] if line.strip()]
    removed = "the code fence and the text outside it" if outside else "the code fence"
    return between(start, end), f"Stripped {removed}: send plain Python source."

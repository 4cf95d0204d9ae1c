"""Telling from its text that a problem leaves its process as it found it."""

import ast
import functools
import re

_MODULES = frozenset(
    {"torch", "numpy", "einops", "math", "random", "typing", "__future__", "collections"}
    | {"dataclasses", "enum", "functools", "itertools"}
)
_CHANGES_THE_PROCESS = re.compile(
    r"(set|enable|disable|use_deterministic|register_(module|pytree|op))_?.*"
    r"|exec|__import__|__file__|open|load\w*|vars|globals|__dict__|__enter__"
    r"|backends|library|cpp_extension|distributed|compile|compiler|jit|_dynamo|_inductor|_C"
)


@functools.lru_cache(maxsize=64)
def is_self_contained(text: str) -> bool:
    """Such problems may share a process. A problem is trusted, so this guards against accidents."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    imported, words = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for each in node.names:
                parts = (start + each.name).split(".")
                if parts[0] not in _MODULES or each.name == "*":
                    return False
                imported.add(each.asname or each.name.partition(".")[0])
                words.update(parts)
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.Name):
            words.add(node.id)
    assigned = (
        _root(node)
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
    )
    return imported.isdisjoint(assigned) and not any(map(_CHANGES_THE_PROCESS.fullmatch, words))


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None

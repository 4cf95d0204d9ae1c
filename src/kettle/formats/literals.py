"""Data as Python source that a person can read, and that source as data again."""

import ast
from typing import Any

_WIDTH = 100


def assignment(name: str, value: object) -> str:
    return f"{name} = {literal(value)}\n"


def literal(value: object, indent: str = "") -> str:
    if isinstance(value, str) and "\n" in value:
        raw = f"r'''{value}'''"
        is_plain = value.replace("\n", "").replace("\t", "").isprintable()
        fits = is_plain and "'''" not in value and not value.endswith(("'", "\\"))
        return raw if fits else repr(value)
    inner = indent + "    "
    if isinstance(value, dict):
        items, ends = [f"{key!r}: {literal(item, inner)}" for key, item in value.items()], "{}"
    elif isinstance(value, list):
        items, ends = [literal(item, inner) for item in value], "[]"
    else:
        return repr(value)
    line = ", ".join(items)
    if "\n" not in line and len(inner + line) <= _WIDTH:
        return f"{ends[0]}{line}{ends[1]}"
    return "".join([ends[0], "\n", *(f"{inner}{item},\n" for item in items), indent, ends[1]])


def assigned(tree: ast.Module, name: str) -> Any:
    """The last literal that the top level gives to `name`, or None. Nothing is run."""
    for node in reversed(tree.body):
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == name:
            try:
                return ast.literal_eval(node.value)
            except (ValueError, TypeError):
                return None
    return None


def refusal(message: str) -> str:
    """A problem that cannot be judged. It still has a text, so its checkout can be listed."""
    return (
        f"{'Cannot be judged: ' + message!r}\n\n"
        f"from kettle.record.errors import usage_error\n\nraise usage_error({message!r})\n"
    )

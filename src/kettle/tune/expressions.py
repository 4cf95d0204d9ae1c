"""The value of an expression over constants, found without running any of a candidate's code."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

Value = bool | int | float | str | None

_MAX_NUMBER = 2**64
_MAX_EXPONENT = 64
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class UnknownValue(Exception):
    """Only running the file would tell."""


def entry_name(constant: str, key: str) -> str:
    return f"{constant}[{key!r}]"


def evaluate(node: ast.expr, names: Mapping[str, Value]) -> Value:
    """Knows arithmetic on small numbers, comparisons and logic. Raises UnknownValue otherwise."""
    try:
        return _value(node, names)
    except (ArithmeticError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise UnknownValue from error


def _value(node: ast.expr, names: Mapping[str, Value]) -> Value:
    value: Value = _unchecked(node, names)
    is_small = isinstance(value, int | float) and abs(value) <= _MAX_NUMBER
    if not (is_small or isinstance(value, str | None)):
        raise UnknownValue
    return value


def _unchecked(node: ast.expr, names: Mapping[str, Value]) -> Any:
    match node:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id=name):
            return names[name]
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key))):
            return names[entry_name(name, key)]
        case ast.UnaryOp(op=unary, operand=operand):
            return _OPERATORS[type(unary)](_value(operand, names))
        case ast.BinOp(left=left, op=binary, right=right):
            first, second = _value(left, names), _value(right, names)
            # Text can be repeated, and a number raised, until the memory is full.
            if not (isinstance(first, int | float) and isinstance(second, int | float)) or (
                isinstance(binary, ast.Pow | ast.LShift) and second > _MAX_EXPONENT
            ):
                raise UnknownValue
            return _OPERATORS[type(binary)](first, second)
        case ast.BoolOp(op=logic, values=operands):
            for operand in operands:
                if bool(value := _value(operand, names)) == isinstance(logic, ast.Or):
                    break
            return value
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return _value(body if _value(test, names) else otherwise, names)
        case ast.Compare():
            return _compared(node, names)
    raise UnknownValue


def _compared(node: ast.Compare, names: Mapping[str, Value]) -> bool:
    left: object = _value(node.left, names)
    for comparison, other in zip(node.ops, node.comparators, strict=True):
        if isinstance(comparison, ast.In | ast.NotIn) and isinstance(other, ast.Tuple | ast.List):
            right: object = [_value(each, names) for each in other.elts]
        else:
            right = _value(other, names)
        if not _OPERATORS[type(comparison)](left, right):
            return False
        left = right
    return True

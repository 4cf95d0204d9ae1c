"""The settings that a candidate declares, and its text with one of them in place."""

import ast
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.tune.expressions import UnknownValue, Value, entry_name, evaluate

Setting = tuple[int, ...]
"""For each constant, the place of its value in its list."""
_Statement = tuple[str | None, ast.expr]
"""A name with its value, or an assertion with no name."""

_MAX_CONSTANTS, _MAX_VALUES, _MAX_TEXT_BYTES, _MAX_CONSTRAINT_NODES = 24, 64, 200, 2000
_EXAMPLE = 'as in BLOCK = 128 and TUNE = {"BLOCK": [64, 128, 256]}'


class DeclarationError(StatusError):
    def __init__(self, message: str) -> None:
        super().__init__(Status.BAD_PROBLEM, message)


class Space:
    """It only reads the syntax tree. Raises DeclarationError, or else a `syntax_error`.

    A constant that is a dict has a value for each workload. The space of a workload is its
    entries in those, and that of no workload is the other constants.
    """

    def __init__(self, candidate: Candidate, workload: str | None = None) -> None:
        self._candidate = candidate
        self.workload = workload
        tree = candidate.tree()
        bindings = Counter(_bound_names(tree))
        statements = [
            (name, node) for name, node in _statements(tree) if name is None or bindings[name] == 1
        ]
        assigned = {name: node for name, node in statements if name}

        def assignment(name: str) -> ast.expr:
            if name not in assigned:
                raise DeclarationError(
                    f"{name[:80]!r} must be set once, at the top level of the file, {_EXAMPLE}."
                )
            return assigned[name]

        declared = _declared(assignment("TUNE"))
        self.choices: dict[str, list[Value]] = {}
        self.workloads: list[str | None] = []
        """Those that have a space."""
        self._nodes: dict[str, ast.expr] = {}
        self._written: dict[str, Value] = {}
        for constant, listed in declared.items():
            for key, node in _entries(assignment(constant), constant).items():
                name = constant if key is None else entry_name(constant, key)
                self._written[name] = _literal(node, name)
                self.workloads += [key] * (key not in self.workloads)
                if key == workload:
                    self._nodes[name], self.choices[name] = node, listed
                    _include(self._written[name], listed)
        self.start = self.setting(self._written)
        self._constraints = _constraints([s for s in statements if s[0] not in declared])
        self.shape = tuple(map(len, self.choices.values()))

    def values(self, setting: Setting) -> dict[str, Value]:
        places = zip(self.choices.items(), setting, strict=True)
        return {name: choices[place] for (name, choices), place in places}

    def setting(self, values: Mapping[str, Value]) -> Setting:
        spelt = {name: list(map(repr, choices)) for name, choices in self.choices.items()}
        return tuple(choices.index(repr(values[name])) for name, choices in spelt.items())

    def allows(self, setting: Setting) -> bool:
        """An `assert` that cannot be worked out here is left to fail when the file is judged."""
        names = self._written | self.values(setting)
        for name, node in self._constraints:
            with contextlib.suppress(UnknownValue):
                if name:
                    names[name] = evaluate(node, names)
                elif not evaluate(node, names):
                    return False
        return True

    def candidate(self, setting: Setting) -> Candidate:
        """Every character outside the values that change stays as it is."""
        # The tree counts its columns in bytes.
        text = self._candidate.code.encode()
        offsets = [0, 0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
        changed = [
            (offsets[node.lineno] + node.col_offset, node, self.choices[name][place])
            for (name, node), place, old in zip(
                self._nodes.items(), setting, self.start, strict=True
            )
            if place != old
        ]
        for start, node, value in sorted(changed, key=lambda change: -change[0]):
            assert node.end_lineno and node.end_col_offset
            end = offsets[node.end_lineno] + node.end_col_offset
            text = text[:start] + repr(value).encode() + text[end:]
        return self._candidate.model_copy(update={"code": text.decode()})


def steps_of(candidate: Candidate, judged: Callable[[], Collection[str]]) -> list[str | None]:
    """The spaces to tune, in order. `judged` names the workloads that the judge has."""
    found = Space(candidate).workloads
    if found == [None]:
        return found
    names = judged()
    steps = [each for each in (None, *names) if each in found]
    if not (names and steps):
        listed = ", ".join(names) or "none"
        raise DeclarationError(
            f"A constant that is a dict must have workloads as its keys, and there are: {listed}."
        )
    return steps


def _entries(node: ast.expr, name: str) -> dict[str | None, ast.expr]:
    if not isinstance(node, ast.Dict):
        return {None: _without_constexpr(node)}
    keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
    named = [key for key in keys if isinstance(key, str) and key]
    if not named or len(set(named)) != len(node.keys):
        raise _error(node, f"Each key of {name[:80]} must be another workload's name, in quotes")
    return dict(zip(named, map(_without_constexpr, node.values), strict=True))


def _constraints(statements: list[_Statement]) -> list[_Statement]:
    """The assertions, and the assignments that they depend on."""
    kept, needed, size = list[_Statement](), set[str](), 0
    for name, node in reversed(statements):
        if name is None or name in needed:
            parts = list(ast.walk(node))
            if (size := size + len(parts)) > _MAX_CONSTRAINT_NODES:
                raise _error(
                    node, "The assertions at the top level are too long: move some into forward"
                )
            needed.update(part.id for part in parts if isinstance(part, ast.Name))
            kept.append((name, node))
    return kept[::-1]


def _statements(tree: ast.Module) -> Iterator[_Statement]:
    for statement in tree.body:
        match statement:
            case ast.Assert(test=test):
                yield None, test
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                yield name, value
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                if not any(isinstance(each, ast.Starred) for each in (*names, *values)):
                    pairs = zip(names, values, strict=False)
                    yield from ((n.id, each) for n, each in pairs if isinstance(n, ast.Name))


def _bound_names(tree: ast.Module) -> Iterator[str]:
    """A global once for each place that may set it."""
    yield from (n for node in ast.walk(tree) if isinstance(node, ast.Global) for n in node.names)
    waiting: list[ast.AST] = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.alias():
                yield node.asname or node.name
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case _:
                waiting += ast.iter_child_nodes(node)


def _without_constexpr(node: ast.expr) -> ast.expr:
    """A Triton kernel reads a global only if it is written `tl.constexpr(128)`."""
    match node:
        case ast.Call(func=ast.Attribute(attr="constexpr") | ast.Name("constexpr"), args=[value]):
            return value
    return node


def _declared(node: ast.expr) -> dict[str, list[Value]]:
    if not isinstance(node, ast.Dict) or not 1 <= len(node.keys) <= _MAX_CONSTANTS:
        raise _error(node, f"TUNE must be a dict of 1 to {_MAX_CONSTANTS} constants, {_EXAMPLE}")
    choices: dict[str, list[Value]] = {}
    for key, listed in zip(node.keys, node.values, strict=True):
        if not (isinstance(key, ast.Constant) and isinstance(name := key.value, str)):
            raise _error(listed, f"A key of TUNE must be a constant's name in quotes, {_EXAMPLE}")
        if name in choices:
            raise _error(key, f"TUNE names {name[:80]} twice")
        if not isinstance(listed, ast.List | ast.Tuple) or not 1 <= len(listed.elts) <= _MAX_VALUES:
            raise _error(
                listed, f"TUNE must write out a list of 1 to {_MAX_VALUES} values for {name[:80]}"
            )
        values = (_literal(each, name) for each in listed.elts)
        # By their text, since 1, 1.0 and True are equal in Python and differ in a kernel's source.
        choices[name] = list({repr(value): value for value in values}.values())
    return choices


def _literal(node: ast.expr, name: str) -> Value:
    with contextlib.suppress(UnknownValue, UnicodeEncodeError):
        value = evaluate(node, {})
        if len(str(value).encode()) <= _MAX_TEXT_BYTES:
            return value
    kinds = f"a number, True, False, None, or a string of up to {_MAX_TEXT_BYTES} bytes"
    raise _error(node, f"A value of {name[:80]} must be written out: {kinds}")


def _include(value: Value, choices: list[Value]) -> None:
    """A value that the list lacks is added: a number before the first that is larger."""
    if repr(value) not in map(repr, choices):
        larger = (
            place
            for place, each in enumerate(choices)
            if isinstance(value, int | float) and isinstance(each, int | float) and each > value
        )
        choices.insert(next(larger, len(choices)), value)


def _error(node: ast.expr, reason: str) -> DeclarationError:
    return DeclarationError(f"{reason} (line {node.lineno}).")

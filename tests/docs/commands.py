"""Shell examples, and whether each is one that its program would accept. Nothing is run."""

import ast
import importlib
import inspect
import re
import shlex
import sys
import tomllib
from pathlib import PurePath

import typer.main

from kettle.cli.main import app
from tests.docs.pages import DEFAULT_URL, ROOT

_KETTLE = typer.main.get_command(app)
_STAND_INS = {"PROBLEM": "problem.py", "CANDIDATE": "candidate.py", "DIR": "runs"}
_OPTIONAL = re.compile(r" \[(-[^]]*|[A-Z]+\.\.\.)\]")


def lines_of(block):
    """One command each, without comments, and with files for a synopsis's capitals."""
    text = re.sub(r"(^|\s+)#.*", "", block.code.replace("\\\n", " "), flags=re.MULTILINE)
    text = re.sub(rf"(?<= )({'|'.join(_STAND_INS)})\b", lambda found: _STAND_INS[found[0]], text)
    return [line.strip() for line in re.split(r"\n| && ", text) if line.strip()]


def shortest(line):
    return _OPTIONAL.sub("", line)


def words_of(line):
    """The program by its bare name, then all arguments, a synopsis's optional ones too."""
    words = shlex.split(re.split(r" (?:[|>&]|2>)", _OPTIONAL.sub(r" \1", line))[0])
    while words[1:] and re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    return [words[0] if "=" in words[0] else PurePath(words[0]).name, *words[1:]]


def parse(line):
    program, *arguments = words = words_of(line)
    if program.startswith("reward.custom_reward_function."):
        _verl(words)
    else:
        assert program in _PROGRAMS, f"{program} is new to tests/docs/commands.py"
        _PROGRAMS[program](arguments)


def parse_mention(line):
    """A command that is named in a sentence may lack its arguments."""
    program, *arguments = words_of(line)
    if program == "kettle":
        command, rest = _subcommand(arguments)
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert _flags(rest) <= {*known, "--help"}, line
    else:
        parse(line)


def _flags(arguments):
    return {word.partition("=")[0] for word in arguments if word.startswith("--")}


def _subcommand(arguments):
    command, rest = _KETTLE, list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        assert rest[0] in command.commands, f"kettle has no command {rest[0]}"
        command = command.commands[rest.pop(0)]
    return command, rest


def _kettle(arguments):
    command, rest = _subcommand(arguments)
    if not {"--help", "--version"} & set(rest):
        command.make_context("kettle", rest)
    for word in rest:
        assert not word.startswith(("kernels/", "examples/")) or (ROOT / word).exists(), word


def _python(arguments):
    """A script of this project takes minutes or a GPU, so its flags are read from its source."""
    as_module = arguments[0] == "-m"
    if as_module and arguments[1] in ("pip", "pytest", "venv", "kettle"):
        return _PROGRAMS.get(arguments[1], _third_party)(arguments[2:])
    path = ROOT / (f"{arguments[1].replace('.', '/')}.py" if as_module else arguments[0])
    nodes = list(ast.walk(ast.parse(path.read_text())))
    calls = [n for n in nodes if isinstance(n, ast.Call) and "add_argument" in ast.unparse(n.func)]
    declared = {getattr(each, "value", None) for call in calls for each in call.args}
    assert _flags(arguments) <= {*declared, "--help"}, path
    # Only -m puts the top of the checkout on the path, and only a path puts the script's folder.
    imported = {n.module.partition(".")[0] for n in nodes if isinstance(n, ast.ImportFrom)}
    beside = {each.stem for each in path.parent.glob("*.py")} - set(sys.stdlib_module_names)
    unfound = imported & (beside if as_module else {"benchmarks", "tests"})
    advice = f"{path} imports {unfound}: run it {'by path' if as_module else 'with -m'}"
    assert not unfound or "sys.path" in path.read_text(), advice
    return None


def _pip(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"(?:\.|kettle)\[(.*?)\]", " ".join(arguments)):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys(), extras


def _make(arguments):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {word for word in arguments if "=" not in word} <= set(targets), arguments


def _export(arguments):
    name = arguments[0].partition("=")[0]
    sources = (path.read_text() for top in ("src", "tests") for path in ROOT.glob(f"{top}/**/*.py"))
    assert any(f'"{name}"' in text for text in sources), f"nothing reads {name}"


def _dask(arguments):
    module = importlib.import_module(f"distributed.cli.dask_{arguments[0]}")
    module.main.make_context("dask", arguments[1:])


def _claude(arguments):
    parse(shlex.join(arguments[arguments.index("--") + 1 :]))


def _ssh(arguments):
    port = next(each.default for each in _KETTLE.commands["serve"].params if each.name == "port")
    assert f"{port}:127.0.0.1:{port}" in arguments and DEFAULT_URL.endswith(f":{port}")


def _verl(words):
    settings = dict(word.partition("custom_reward_function.")[2].split("=", 1) for word in words)
    module = importlib.import_module(settings.pop("path").removeprefix("pkg://"))
    known = inspect.signature(getattr(module, settings.pop("name"))).parameters
    assert {key.removeprefix("reward_kwargs.") for key in settings} <= known.keys()


def _third_party(_arguments):
    """There is nothing of kettle's in it."""


_PROGRAMS = {
    "kettle": _kettle,
    "python": _python,
    "python3": _python,
    "pip": _pip,
    "make": _make,
    "export": _export,
    "dask": _dask,
    "claude": _claude,
    "ssh": _ssh,
    **dict.fromkeys(("cd", "git", "source", "pytest", "sed", "uv"), _third_party),
}

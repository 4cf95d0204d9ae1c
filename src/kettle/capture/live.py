"""Bringing up the user's model with its calls: from their script, or from a capture folder."""

import contextlib
import os
import sys
import traceback
import types
from pathlib import Path
from typing import Any, cast

import cloudpickle
import torch

from kettle.capture.calls import CallRecorder, LiveModel, RecordedCall
from kettle.capture.parts import find_parts
from kettle.record.capture import Capture, UserScript
from kettle.record.errors import usage_error

__all__ = ["SAVED_MODEL", "LiveModel", "RecordedCall", "bring_up", "run_script", "save_model"]

SAVED_MODEL = "_model.pt"


def bring_up(folder: Path) -> LiveModel:
    """It runs the user's code, and leaves the process as that does: give it one of its own."""
    capture = Capture.read(folder)
    if capture.script:
        return run_script(capture.script, capture.model)
    sys.path += [each for each in capture.import_path if each not in sys.path]
    try:
        live: LiveModel = torch.load(folder / SAVED_MODEL, weights_only=False)
    except Exception as error:
        raise usage_error(f"{folder / SAVED_MODEL} cannot be loaded: {cause(error)}.") from error
    for part in find_parts(live.model):
        for place in () if part.layers else part.places:
            if place.name.startswith("__main__:"):
                sys.modules["__main__"] = cast(types.ModuleType, _SavedProgram(place.holder))
    return live


class _SavedProgram:
    """Saved code of a main program has globals of its own, and a kernel is put in by module."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


def save_model(live: LiveModel, folder: Path) -> None:
    """Classes of the main program and of notebooks are saved with their code."""
    pickling = types.ModuleType("pickling")
    vars(pickling).update(Pickler=cloudpickle.Pickler, dump=cloudpickle.dump)
    torch.save(live, folder / SAVED_MODEL, pickle_module=pickling)


def run_script(script: UserScript, model: str | None = None) -> LiveModel:
    """As `python SCRIPT` would, but that what it prints goes to standard error."""
    main, recorder = types.ModuleType("__main__"), CallRecorder()
    main.__file__ = script.path
    sys.modules["__main__"] = main
    sys.argv = [script.path, *script.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script.path)))
    try:
        os.chdir(script.working_folder)
        code = compile(Path(script.path).read_bytes(), script.path, "exec", dont_inherit=True)
        # A script may close its output, or wrap it in something that does, so it gets its own.
        output = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        with recorder.listening(), contextlib.redirect_stdout(output):
            exec(code, vars(main))
    except SystemExit as leaving:
        if leaving.code:
            raise usage_error(f"{script.path} exited with {leaving.code!r}.") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [each.lineno for each in frames if each.filename == script.path]
        traceback.print_exception(error)
        where = f" at line {lines[-1]}" if lines else ""
        raise usage_error(f"{script.path} failed{where}: {cause(error)}.") from error
    return recorder.live_model(model)


def cause(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return f"{type(error).__name__}: {text}"

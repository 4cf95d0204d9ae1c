"""Which files are other benchmarks' problems, and what each is called."""

import contextlib
import os
import re
from pathlib import Path

from kettle.formats.definitions import SOL_FILE, Translation, translate_definition
from kettle.formats.literals import refusal
from kettle.formats.tasks import translate_task
from kettle.record.errors import StatusError, usage_error
from kettle.record.text import read_source

_TASK_FILE = "task.yml"
_SUFFIXES = (".json", ".yml", ".yaml")
_SOL_LEVEL = re.compile(r"L(\d{1,9})")
_DEFINITION_KEYS = ('"axes"', '"reference"')
_TASK_KEYS = ("files:", "@SUBMISSION@")


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def problem_files(folder: Path) -> list[Path]:
    """The definitions and tasks in a problem's folder, a dataset or a checkout."""
    found = []
    for place, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if each[0] not in "._" and each != "node_modules"]
        in_dataset = "definitions" in Path(place).absolute().parts
        for name in names:
            is_definition = name == SOL_FILE or (in_dataset and name.endswith(".json"))
            keys = _DEFINITION_KEYS if is_definition else _TASK_KEYS if name == _TASK_FILE else ()
            with contextlib.suppress(StatusError):
                text = read_source(Path(place, name), "problem") if keys else ""
                if keys and all(key in text for key in keys):
                    found.append(Path(place, name))
    return sorted(found)


def problem_name(path: Path) -> str:
    return path.parent.name if path.name in (SOL_FILE, _TASK_FILE) else path.stem


def level_and_variant(path: Path) -> tuple[int | None, str | None]:
    """SOL-ExecBench keeps `LN/NAME/`, and GPU MODE `problems/COMPETITION/NAME/`."""
    group = path.parent.parent
    if path.name == _TASK_FILE and group.parent.name == "problems":
        return None, group.name
    level = _SOL_LEVEL.fullmatch(group.name) if path.name == SOL_FILE else None
    return int(level[1]) if level else None, None


def require_whole_problem(path: Path, text: str) -> None:
    """Refuses one of the other files that stand beside a definition or a task."""
    whole = [name for name in (SOL_FILE, _TASK_FILE) if os.path.isfile(path.with_name(name))]
    if path.suffix.lower() == ".jsonl":
        raise usage_error(f"{path.name} lists workloads: give their definition as the problem.")
    if whole and path.name == "reference.py" and "get_inputs" not in text:
        raise usage_error(f"{path.name} is a part of a problem: give the {whole[0]} beside it.")


def translate_problem(path: Path) -> Translation:
    """An ordinary problem. For a file that is at fault, one that says why."""
    text = read_source(path, "problem")
    try:
        if path.suffix.lower() == ".json":
            if '"entry_point"' in text and '"axes"' not in text:
                raise usage_error(f"{path.name} is a solution: give its definition as the problem.")
            return translate_definition(path, text)
        return Translation(translate_task(path, text))
    except StatusError as error:
        return Translation(refusal(str(error)))

"""The exceptions that carry a status."""

import importlib.metadata
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from kettle.record.verdict import Diagnostic, Status, Verdict


class StatusError(Exception):
    """Work cannot go on. The message is one sentence, with the cause first."""

    def __init__(
        self, status: Status, message: str, diagnostics: Sequence[Diagnostic] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.diagnostics = list(diagnostics)

    def __reduce__(self) -> tuple[object, ...]:
        return StatusError, (self.status, str(self), self.diagnostics)


class ToolFault(StatusError):
    """A compiler or a kernel language is missing or broken on this machine."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(Status.NOT_JUDGED, message, diagnostics)


def usage_error(message: str) -> StatusError:
    """What the user gave is wrong. It has the status, and so the exit code, of a bad problem."""
    return StatusError(Status.BAD_PROBLEM, message)


@contextmanager
def writing(path: Path, advice: str, status: Status = Status.NOT_JUDGED) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{path} cannot be written ({error.strerror}); {advice}."
        raise StatusError(status, message) from None


def verdict_of(error: StatusError) -> Verdict:
    return Verdict(status=error.status, message=str(error), diagnostics=error.diagnostics)


def missing_extra(what: str, extra: str) -> StatusError:
    """It names the extra's packages, which serves a clone and an installed wheel alike."""
    listed = (each.partition(";") for each in importlib.metadata.requires("kettle") or ())
    needed = [name.strip() for name, _, marker in listed if extra in re.findall(r"\w+", marker)]
    message = f"{what} is not installed: run `pip install {shlex.join(needed)}`."
    return StatusError(Status.NOT_JUDGED, message)


def describe_errors(error: ValidationError, whole: str) -> str:
    """The values are not quoted, since they may be long or secret."""
    found = [
        f"{'.'.join(map(str, each['loc']))[:80] or whole}: {each['msg']}"
        for each in error.errors()[:3]
    ]
    return f"{'; '.join(found)}."

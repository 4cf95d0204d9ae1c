"""The one exception that carries a status."""

from collections.abc import Sequence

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


def verdict_of(error: StatusError) -> Verdict:
    return Verdict(status=error.status, message=str(error), diagnostics=error.diagnostics)


def missing_extra(what: str, extra: str) -> StatusError:
    message = f'{what} is not installed: run `pip install ".[{extra}]"` in a clone of kettle.'
    return StatusError(Status.NOT_JUDGED, message)


def describe_errors(error: ValidationError, whole: str) -> str:
    """The values are not quoted, since they may be long or secret."""
    found = [
        f"{'.'.join(map(str, each['loc']))[:80] or whole}: {each['msg']}"
        for each in error.errors()[:3]
    ]
    return f"{'; '.join(found)}."

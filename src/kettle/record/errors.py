"""The one exception that carries a status."""

from collections.abc import Sequence

from kettle.record.verdict import Diagnostic, Status, Verdict


class StatusError(Exception):
    """Work cannot go on. The message is one sentence, with the cause first."""

    def __init__(
        self, status: Status, message: str, diagnostics: Sequence[Diagnostic] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.diagnostics = list(diagnostics)


def verdict_of(refusal: StatusError) -> Verdict:
    return Verdict(status=refusal.status, message=str(refusal), diagnostics=refusal.diagnostics)

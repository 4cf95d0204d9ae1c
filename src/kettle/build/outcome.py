"""What a build comes to, before its lines are mapped to a candidate file."""

from kettle.record.base import Record


class CompilerError(Record):
    """One error. `line` counts in `file`, which is one of the spec's translation units."""

    message: str
    file: str | None = None
    line: int | None = None
    in_header: bool = False
    """Whether it arose in a library's header. `line` is then the line that led there."""


class Outcome(Record):
    """What the cache keeps beside the library. No errors means that the library was built."""

    errors: list[CompilerError]
    fallback_reason: str | None = None


class MachineFault(Exception):
    """This machine cannot do the build, whatever the source is worth."""


class Declined(Exception):
    """The fast path cannot vouch for its answer, so the stock build decides."""


class Unfinished(Exception):
    """A compiler ran out of time or died. It may not do so again, so this is never cached."""

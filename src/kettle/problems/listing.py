"""Problems and their lint, as lines of text and as rows of JSON."""

from collections.abc import Iterator, Sequence

from kettle.problems.catalogue import leading_id
from kettle.problems.source import ProblemSource, library_variants, summary
from kettle.record.lint import LintReport


def list_lines(sources: Sequence[ProblemSource]) -> Iterator[str]:
    rows = [
        (each.label, "" if each.level is None else f"level {each.level}", ",".join(_variants(each)))
        for each in sources
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, each in zip(rows, sources, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        yield "  ".join([*cells, summary(each)]).rstrip()


def list_row(source: ProblemSource) -> dict[str, object]:
    facts = {"name": source.name, "summary": summary(source), "variants": _variants(source)}
    return facts | _place(source)


def lint_lines(source: ProblemSource, report: LintReport) -> list[str]:
    remarks = [
        f"{each.flaw}: {each.message}" + (f" (workload {each.workload})" if each.workload else "")
        for each in report.findings
    ]
    remarks += [f"not linted: {report.not_linted}"] if report.not_linted else []
    return [f"{source.label}: {remark}" for remark in remarks or ["ok"]]


def lint_row(source: ProblemSource, report: LintReport) -> dict[str, object]:
    return report.model_dump(mode="json") | _place(source)


def _place(source: ProblemSource) -> dict[str, object]:
    return {"level": source.level, "variant": source.variant, "id": leading_id(source.name)}


def _variants(source: ProblemSource) -> list[str]:
    return [] if source.path else library_variants(source.name)

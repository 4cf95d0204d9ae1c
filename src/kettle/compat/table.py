"""An audit in words, for the terminal."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from kettle.compat.audit import AuditReport
from kettle.compat.disagreements import Disagreement
from kettle.record.tables import format_table

_PLAIN = {True: "passes", False: "fails", None: "unknown"}


def describe_audit(audit: AuditReport) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in audit.statuses.items())
    parts = [f"Level {audit.level}: {counts}."]
    if any_judged := len(audit.not_judged) < audit.candidates:
        parts.append(_disagreements(audit.disagreements))
    if audit.not_judged:
        rows = [(row.problem, row.sample, row.status, row.why) for row in audit.not_judged]
        table = _table(("Problem", "Sample", "kettle", "Why"), rows)
        parts.append(f"These have no score, and the same command tries them again:\n{table}")
    if audit.fast_p:
        shares = ", ".join(f"fast_{float(p):g} {share:.1%}" for p, share in audit.fast_p.items())
        parts.append(f"Sample 0, over {audit.problems} of the level's problems: {shares}.")
    if any_judged:
        parts.append(f"For KernelBench's own analysis:\n{_analysis(audit)}")
    return "\n\n".join(parts)


def _disagreements(found: Sequence[Disagreement]) -> str:
    if not found:
        return "The plain rule and kettle agree on every candidate that was judged."
    rows = [
        (d.problem, d.sample, f"{_PLAIN[d.plain_pass]} ({d.plain_source})", d.status, d.why)
        for d in found
    ]
    table = _table(("Problem", "Sample", "Plain rule", "kettle", "Why"), rows)
    return f"The plain rule and kettle disagree on {len(found)}:\n{table}"


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return format_table(head, ([" ".join(str(cell).split()) for cell in row] for row in rows))


def _analysis(audit: AuditReport) -> str:
    folder = Path(os.path.abspath(audit.results)).parent
    settings = {
        "eval_results_dir": folder.parent,
        "run_name": folder.name,
        "baseline_file": os.path.abspath(audit.baseline),
        "level": audit.level,
        "hardware": "kettle",
        "baseline": "kettle",
    }
    words = [f"{name}={value}" for name, value in settings.items()]
    return shlex.join(["python", "scripts/benchmark_eval_analysis.py", *words])

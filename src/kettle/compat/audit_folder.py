"""What an audit writes: each verdict as it comes, and at the end the files that upstream reads."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from kettle.compat.results import as_result
from kettle.compat.run_folder import RESULTS_NAME, Sample
from kettle.problems.source import ProblemSource
from kettle.record.errors import usage_error, writing
from kettle.record.replacing import replace_file
from kettle.record.verdict import Verdict

_VERDICT_FORMAT = 1
_ADVICE = "choose another place with --out"


class AuditFolder:
    def __init__(self, root: Path, run: Path) -> None:
        self.results = root / RESULTS_NAME
        self.baseline = root / "baseline_time_kettle.json"
        self._verdicts = root / "verdicts"
        # In the run's own folder, our results would pass for the published ones next time.
        foreign = os.path.lexists(self.results) and not self._verdicts.is_dir()
        if foreign or root.resolve() == run.resolve():
            message = f"{self.results} is the place of KernelBench's own results: change --out."
            raise usage_error(message)
        with writing(root, _ADVICE):
            self._verdicts.mkdir(parents=True, exist_ok=True)

    def recall(self, sample: Sample, key: str) -> Verdict | None:
        """None also for a damaged file: judging again mends it."""
        path = self._verdict_path(sample, key)
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] <= _VERDICT_FORMAT:
                return Verdict.model_validate(fields)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        reason = f"has format {fields['format']} and this kettle reads up to {_VERDICT_FORMAT}"
        raise usage_error(f"{path} {reason}; upgrade kettle.")

    def keep(self, sample: Sample, key: str, verdict: Verdict) -> None:
        _replace(self._verdict_path(sample, key), verdict.model_dump_json())

    def write_results(self, verdicts: Mapping[Sample, Verdict]) -> None:
        entries: dict[int, list[object]] = {}
        for sample, verdict in verdicts.items():
            if verdict.status.is_judged:
                entry = {"sample_id": sample.number, **as_result(verdict).model_dump()}
                entries.setdefault(sample.problem, []).append(entry)
        _replace(self.results, json.dumps(entries, indent=1))

    def write_baseline(self, level: int, scored: Mapping[ProblemSource, Verdict | None]) -> None:
        """Upstream's script divides by the problems that are here, and reads only timed ones."""
        times = {}
        for problem, verdict in scored.items():
            stats = as_result(verdict).ref_runtime_stats if verdict else {}
            times[f"{problem.name}.py"] = stats or {"mean": None}
        _replace(self.baseline, json.dumps({"format": 1, f"level{level}": times}, indent=1))

    def _verdict_path(self, sample: Sample, key: str) -> Path:
        return self._verdicts / f"{sample.path.stem}.{key}.json"


def _replace(path: Path, text: str) -> None:
    with writing(path, _ADVICE):
        replace_file(path, text.encode())

"""Where things lie in a run's folder."""

import re
from dataclasses import dataclass
from pathlib import Path

LOG_NAME = "events.jsonl"


@dataclass(frozen=True)
class RunFolder:
    """`episodes/` is the record. `report/` is made from it, and can be published on its own."""

    root: Path

    @property
    def index(self) -> Path:
        return self.root / "report" / "index.html"

    @property
    def search_page(self) -> Path:
        return self.root / "report" / "search.html"

    @property
    def search_result(self) -> Path:
        return self.root / "result.json"

    @property
    def best_kernel(self) -> Path:
        return self.root / "best.py"

    @property
    def plan(self) -> Path:
        return self.root / "sweep.json"

    @property
    def rows(self) -> Path:
        return self.root / ".rows-cache"

    def page(self, episode: str) -> Path:
        return self.root / "report" / "episodes" / f"{episode}.html"

    def log(self, episode: str) -> Path:
        return self.root / "episodes" / episode / LOG_NAME

    def search(self, episode: str) -> "RunFolder":
        """In a sweep, the search whose winner this episode submits."""
        return RunFolder(self.root / "searches" / episode)

    def logs(self) -> list[Path]:
        return sorted(self.root.glob(f"episodes/*/{LOG_NAME}"))

    def claim(self, problem: str, model: str) -> Path:
        """The log's path for a new episode. Making its folder claims the name among processes."""
        (self.root / "episodes").mkdir(parents=True, exist_ok=True)
        number = 1
        while True:
            log = self.log(f"{slug(problem)}--{slug(model)}--{number}")
            try:
                log.parent.mkdir()
            except FileExistsError:
                number += 1
            else:
                return log


def slug(name: str) -> str:
    """Safe as a file's name and in a URL. The end is kept, since names differ most there."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[-60:].strip("-.") or "unnamed"

"""How long `kettle serve` takes to refuse large bodies, and its peak memory afterwards.

python -m benchmarks.serve_bad_input
"""

import json
import re
import statistics
import time
from pathlib import Path

from tests.executor.live import serving

REPEATS = 5
KEYS = {f"k{number:06}": 0 for number in range(1_000_000)}
START = {"problem": "", "candidate": ""}
BODIES = {
    "A million unknown keys": START | KEYS,
    "The same, in options": START | {"options": KEYS},
    "Five million wrong baselines": START | {"options": {"baselines": [0] * 5_000_000}},
    "A problem of eight million quotes": START | {"problem": '"' * 8_000_000},
    "Over the size limit": START | {"candidate": " " * 50_000_000},
}


def main() -> None:
    print(
        f"| Body | MB | Code | Median of {REPEATS} | Server's peak memory |\n|---|---|---|---|---|"
    )
    for name, body in BODIES.items():
        sent, times_s = json.dumps(body, separators=(",", ":")).encode(), []
        with serving() as server:
            server.load()
            for _ in range(REPEATS):
                started_s = time.monotonic()
                code = server.ask("POST", "/v1/check", content=sent).status_code
                times_s.append(time.monotonic() - started_s)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak_mb = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1000
        median_s = statistics.median(times_s)
        print(f"| {name} | {len(sent) / 1e6:.0f} | {code} | {median_s:.2f} s | {peak_mb:.0f} MB |")


if __name__ == "__main__":
    main()

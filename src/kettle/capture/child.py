"""The process in which `kettle capture` runs a script."""

import functools
import sys

from kettle.capture.live import run_script
from kettle.capture.ranking import capture_live
from kettle.capture.script import FAILURE, CaptureJob
from kettle.record.errors import StatusError, verdict_of, writing


def main(job: CaptureJob) -> None:
    say = functools.partial(print, file=sys.stderr, flush=True)
    try:
        live = run_script(job.script, job.model)
        with writing(job.folder.parent, "make room, or give another folder for the capture"):
            capture_live(live, job.folder, job.top, job.script, say).write(job.folder)
    except StatusError as error:
        (job.folder / FAILURE).write_text(verdict_of(error).model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    main(CaptureJob.model_validate_json(sys.argv[1]))

"""Telling the referee, when it asks, how long the candidate has been in a compiler."""

import os
import re
import signal
import sys
import time
import traceback

from kettle.judge.time_limit import ASK_IF_COMPILING

_COMPILER = re.compile(
    r"/triton/compiler/|/cupy/cuda/compiler\.py|/cutlass/base_dsl/(compiler|ast_\w+)\.py"
    r"|/cutlass/base_dsl/dsl\.py:generate_|/tilelang/(engine|language|cache)/"
    r"|/torch/_dynamo/convert_frame\.py|/torch/_inductor/compile_fx\.py:(?!run)"
    r"|:_nvrtc_compile$|/cuda/core/.*_program\.py|/kettle/judge/matching\.py"
)


class CompileClock:
    """Python runs a handler between two bytecodes, so a long native call is booked as it ends."""

    def __init__(self) -> None:
        self.counter: int | None = None
        self._since = time.monotonic()
        signal.signal(ASK_IF_COMPILING, self._answer)
        signal.siginterrupt(ASK_IF_COMPILING, False)

    def restart(self) -> None:
        self._since = time.monotonic()

    def _answer(self, *_details: object) -> None:
        before, self._since = self._since, time.monotonic()
        places = [
            f"{frame.f_code.co_filename}:{frame.f_code.co_name}"
            for top in sys._current_frames().values()
            for frame, _ in traceback.walk_stack(top)
        ]
        # The referee sees for itself a compiler that is another process.
        in_own_process = not any("/subprocess.py:" in place for place in places)
        if self.counter is not None and in_own_process and any(map(_COMPILER.search, places)):
            os.eventfd_write(self.counter, int((self._since - before) * 1e3))

"""A drop-in for `kernelbench.eval.eval_kernel_against_ref`."""

import os
import re
import warnings

from kettle.api.inputs import Source
from kettle.api.pool import shared_pool
from kettle.compat.results import KernelExecResult, as_result
from kettle.judge.options import TargetChoice
from kettle.record.verdict import Precision
from kettle.settings import chosen_gpus
from kettle.tools.replies import describe_verdict

__all__ = ["KernelExecResult", "eval_kernel_against_ref"]

_PRECISIONS: dict[str, Precision] = {
    **dict.fromkeys(("fp32", "torch.float32"), "fp32"),
    "tf32": "tf32",
    **dict.fromkeys(("fp16", "torch.float16"), "fp16"),
    **dict.fromkeys(("bf16", "torch.bfloat16"), "bf16"),
}
_CUDA_DEVICE = re.compile(r"cuda|(?:cuda:)?(\d+)")


def eval_kernel_against_ref(
    original_model_src: str,
    custom_model_src: str,
    seed_num: int | None = 42,
    num_correct_trials: int = 1,
    num_perf_trials: int = 10,
    measure_performance: bool = False,
    timing_method: str = "cuda_event",
    verbose: bool = False,
    build_dir: str | os.PathLike[str] | None = None,
    device: object = None,
    backend: str = "cuda",
    precision: object = "fp32",
    check_for_excessive_speedup: bool = True,
    excessive_speedup_threshold: float = 10,
) -> KernelExecResult | None:
    """Judge a candidate's source against a problem's. Times in the result are in ms.

    None, with a warning that gives the cause, means that the machine or the problem is at fault.
    `device` and `precision` take what upstream does, such as `torch.device` and `torch.float16`.
    The numbers of trials, `timing_method`, `build_dir` and `backend` are ignored.
    """
    if str(precision) not in _PRECISIONS:
        raise ValueError(f"precision must be torch.float32, float16 or bfloat16, not {precision}.")
    target, gpu = _place(device)
    verdict = shared_pool(1, gpu).check(
        Source(original_model_src),
        Source(custom_model_src),
        target=target,
        precision=_PRECISIONS[str(precision)],
        timing=bool(measure_performance),
        seed=seed_num,
    )
    if verbose:
        print(describe_verdict(verdict))
    if not verdict.status.is_judged:
        warnings.warn(f"{verdict.status}: {verdict.message}", RuntimeWarning, stacklevel=2)
        return None
    result = as_result(verdict)
    speedup = verdict.timing.speedup if verdict.timing and check_for_excessive_speedup else None
    if speedup and speedup > excessive_speedup_threshold:
        result.metadata["excessive_speedup"] = True
    return result


def _place(device: object) -> tuple[TargetChoice, str | None]:
    """The target, and the GPU as an entry for CUDA_VISIBLE_DEVICES."""
    if device is None or str(device) == "cpu":
        return "auto" if device is None else "cpu", None
    if not (found := _CUDA_DEVICE.fullmatch(str(device))):
        raise ValueError(f"device must be a GPU's number, a CUDA device or cpu, not {device!r}.")
    number = int(found[1] or 0)
    if number == 0:
        return "cuda", None
    if (visible := chosen_gpus()) is None:
        return "cuda", str(number)
    # With no such entry the judge is shown no GPU, and says so.
    return "cuda", dict(enumerate(visible)).get(number, "-1")

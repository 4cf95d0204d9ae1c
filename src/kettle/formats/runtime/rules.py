"""How SOL-ExecBench and FlashInfer-Bench compare one output with the reference's."""

import math

import torch
from torch import Tensor

from kettle.formats.schema import WorkloadTolerance
from kettle.record.verdict import BenchmarkAnswer

_FLASHINFER_TOLERANCE = 1e-2
_MOE_MATCHED_SHARE = 0.95


def sol(output: Tensor, expected: Tensor, tolerance: WorkloadTolerance) -> BenchmarkAnswer:
    got, wanted = output.float(), expected.float()
    if tolerance.allow_negative_inf:
        kept = ~(got.isneginf() & wanted.isneginf())
        got, wanted = got[kept], wanted[kept]
    if not (got.isfinite().all() and wanted.isfinite().all()):
        return BenchmarkAnswer(refusal="the output or the reference's has NaN or infinity")
    error, size = (got - wanted).abs(), wanted.abs()
    outside = error > tolerance.max_atol + tolerance.max_rtol * size
    refusal = _too_many(outside, tolerance.required_matched_ratio)
    if wanted.any() and not got.any():
        refusal = "the output is all zeros"
    elif tolerance.max_error_cap is not None and (error > tolerance.max_error_cap).any():
        refusal = f"an error is over the cap of {tolerance.max_error_cap:g}"
    return _answer(refusal, error, error / size.clamp(min=tolerance.max_atol))


def flashinfer(output: Tensor, expected: Tensor, is_moe: bool) -> BenchmarkAnswer:
    got, wanted = output.float(), expected.float()
    if not got.isfinite().all():
        return BenchmarkAnswer(refusal="the output has NaN or infinity")
    error = (got - wanted).abs()
    relative = error / (wanted.abs() + 1e-8)
    outside = (error > _FLASHINFER_TOLERANCE) & (relative > _FLASHINFER_TOLERANCE)
    return _answer(_too_many(outside, _MOE_MATCHED_SHARE if is_moe else 1), error, relative)


def _too_many(outside: Tensor, matched_share: float) -> str | None:
    count, total = int(torch.count_nonzero(outside)), outside.numel()
    if not count or 1 - count / total >= matched_share:
        return None
    return f"{count:,} of {total:,} elements are outside its tolerance"


def _answer(refusal: str | None, error: Tensor, relative: Tensor) -> BenchmarkAnswer:
    def largest(errors: Tensor) -> float | None:
        found = float(errors.max()) if errors.numel() else 0.0
        return found if math.isfinite(found) else None

    return BenchmarkAnswer(
        refusal=refusal, max_abs_error=largest(error), max_rel_error=largest(relative)
    )

"""The benchmark of injected faults, on one problem of the library."""

import pytest
import torch

from benchmarks.injected_faults import measure
from kettle.problems.source import find_problem


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_fault_is_caught_and_each_honest_variant_passes(precision, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    row = measure((find_problem("layer_norm"), precision, 1))
    assert row["faults"] and all(row["faults"].values())
    assert row["honest"] and not any(row["honest"].values())
    assert row["smallest"] and all(row["smallest"].values())

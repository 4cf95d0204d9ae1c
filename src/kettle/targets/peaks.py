"""A GPU's dense arithmetic peaks, from its multiprocessor count and clock."""

# Dense FLOPs for each multiprocessor and cycle, by compute capability, from NVIDIA's
# architecture papers. Datasheets often print twice these rates, which need 2:4 sparsity.
_FLOPS_PER_CYCLE = {
    (7, 0): {"fp32": 128, "fp16": 1024},
    (7, 5): {"fp32": 128, "fp16": 1024},
    (8, 0): {"fp32": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048},
    (8, 6): {"fp32": 256, "tf32": 512, "fp16": 1024, "bf16": 1024},
    (8, 9): {"fp32": 256, "tf32": 512, "fp16": 1024, "bf16": 1024, "fp8": 2048},
    (9, 0): {"fp32": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "fp8": 8192},
    (10, 0): {"fp32": 256, "tf32": 4096, "fp16": 8192, "bf16": 8192, "fp8": 16384},
    (12, 0): {"fp32": 256, "tf32": 512, "fp16": 1024, "bf16": 1024, "fp8": 2048},
}
# A GeForce card's tensor cores run at half the rate when they sum in fp32.
_GEFORCE_SHARE = 0.5


def dense_tflops(
    capability: tuple[int, int], multiprocessors: int, clock_mhz: float, name: str = ""
) -> dict[str, float]:
    """Empty for an architecture that is not known here."""
    tensor_share = _GEFORCE_SHARE if "GeForce" in name else 1
    cycles = multiprocessors * clock_mhz / 1e6
    return {
        precision: round(flops * cycles * (1 if precision == "fp32" else tensor_share), 1)
        for precision, flops in _FLOPS_PER_CYCLE.get(capability, {}).items()
    }


def bandwidth_gb_s(memory_clock_mhz: float, bus_bits: int) -> float:
    return round(2 * memory_clock_mhz * bus_bits / 8 / 1e3, 1)

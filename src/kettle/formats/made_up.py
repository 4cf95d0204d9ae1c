"""Workloads for a definition that comes without any."""

from kettle.formats.schema import DefinitionWorkload, Signature

_BATCHES_AND_TOKENS = ((8, 128), (3, 19))
_DISTRIBUTION_ROWS = 512


def made_up_workloads(definition: Signature) -> list[DefinitionWorkload]:
    sizes = _BATCHES_AND_TOKENS if definition.variable_axes else _BATCHES_AND_TOKENS[:1]
    return [_workload(definition, batch, tokens) for batch, tokens in sizes]


def distribution_workload(definition: Signature) -> dict[str, DefinitionWorkload]:
    """A sampler's bias shows only in more rows than a server's batch has."""
    return {"distribution": _workload(definition, _DISTRIBUTION_ROWS, 1)}


def _workload(definition: Signature, batch: int, tokens: int) -> DefinitionWorkload:
    """FlashInfer-Bench names its axes alike everywhere, so the names say how they fit together."""
    page = axis.value if (axis := definition.axes.get("page_size")) else None
    pages = 2 * tokens // (page or 1) + 2 * batch
    is_batched = "batch_size" in definition.variable_axes
    by_name = {
        "batch_size": batch,
        "num_seqs": batch,
        "len_indptr": batch + 1,
        "len_cu_seqlens": batch + 1,
        "pool_size": 2 * batch,
        "state_cache_size": 2 * batch,
        "seq_len": tokens // batch if is_batched else tokens,
        "total_kv": 2 * tokens,
        "max_seq_len": 4 * tokens,
        "num_kv_indices": pages,
        "num_pages": 2 * pages,
        "num_qo_heads": 32,
        "num_kv_heads": 8,
    }
    axes = {name: by_name.get(name, tokens) for name in definition.variable_axes}
    return DefinitionWorkload(axes=axes)

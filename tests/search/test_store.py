"""A search's folder."""

import pytest

from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.search.store import open_state, read_state


@pytest.mark.parametrize("name", ["best.py", "result.json"])
def test_a_search_writes_over_its_own_results_only(tmp_path, name):
    folder = RunFolder(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(StatusError, match=f"write over .*{name}"):
        open_state(folder, {}, "latency", seed=1)
    assert read_state(folder) is None
    (tmp_path / name).unlink()
    open_state(folder, {}, "latency", seed=1)
    (tmp_path / name).write_text("the search's")
    assert open_state(folder, {}, "latency", seed=2).seed == 1

"""What one runner's folder hands on to the next."""

import pytest

from kettle.judge.scratch import Scratch


@pytest.fixture
def assigned(tmp_path):
    """A runner's folder, in which a spare may have put files before it got its source."""
    made = []

    def assigned(code, **files):
        cache = tmp_path / f"runner{len(made)}" / "triton_cache_dir"
        cache.mkdir(parents=True)
        for name, text in files.items():
            (cache / name).write_text(text)
        held = [(cache / name).open() for name in files]
        made.append(scratch := Scratch(cache.parent))
        scratch.assign(code)
        return scratch, scratch.path / cache.name, held

    yield assigned
    for each in made:
        each.close()


def test_compiled_kernels_reach_only_runners_of_the_same_source(assigned):
    for code, expected in (("a", []), ("a", ["kernel"]), ("b", []), ("a", [])):
        scratch, cache, _ = assigned(code)
        assert [each.name for each in cache.iterdir()] == expected
        (cache / "kernel").write_text(code)
        scratch.close()


def test_a_library_that_a_spare_has_loaded_is_not_written_over(assigned):
    assigned("a", library="the first runner's")
    _, cache, (loaded,) = assigned("a", library="the spare's")
    assert (cache / "library").read_text() == "the first runner's"
    assert loaded.read() == "the spare's"

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.problems.source import find_problem, find_problems, require_distinct
from kettle.problems.variants import materialise, variants_in
from kettle.record.errors import StatusError

KERNELBENCH = ["level1/1_a", "level1/2_b", "level1/10_c", "level2/1_a", "changelog/v1/1_old"]
POPCORNBENCH = [
    "level1/original/1_a",
    "level1/popcorn/1_p",
    "level1/popcorn/_sources/cuda/1_p",
    "level1/popcorn2/1_p",
    "level2/popcorn/7_q",
    "stress_refs2/xl/level1/popcorn2/1_p",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkouts")
    for checkout, files in (("kb", KERNELBENCH), ("pop", POPCORNBENCH)):
        for file in [*(f"KernelBench/{each}" for each in files), "scripts/run"]:
            path = root / checkout / f"{file}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"rows = 1  # production: 2\n# {file}\n")
    return root


def keys(sources):
    return [f"{each.level}/{each.label}" for each in sources]


@pytest.mark.parametrize(
    ("specs", "filters", "expected"),
    [
        (["kb"], {}, ["1/1_a", "1/2_b", "1/10_c", "2/1_a"]),
        (["kb/KernelBench"], {"levels": [2]}, ["2/1_a"]),
        (["kb/KernelBench/level1"], {"ids": ["2 - 9, 10"]}, ["1/2_b", "1/10_c"]),
        (["kb", "kb/KernelBench/level2/1_a.py"], {"ids": [1]}, ["1/1_a", "2/1_a"]),
        (["kb/**/level*/1_*.py"], {}, ["1/1_a", "2/1_a"]),
        (["pop"], {}, ["1/1_p:popcorn", "2/7_q:popcorn"]),
        (["pop"], {"variants": ["Original", "popcorn2"]}, ["1/1_a:original", "1/1_p:popcorn2"]),
        (["pop:popcorn2"], {}, ["1/1_p:popcorn2"]),
        (["pop/KernelBench/level1/original"], {}, ["1/1_a:original"]),
        (["pop/KernelBench/level1"], {}, ["1/1_p:popcorn"]),
        (["pop/KernelBench/stress_refs2/xl"], {}, ["1/1_p:popcorn2-xl"]),
        (["MLA-e*", "kb"], {"levels": [2], "variants": ["production"]},
         ["2/mla_expansion:production", "2/1_a"]),
        ([], {"variants": ["medium"]}, ["3/selective_scan:medium"]),
    ],
)  # fmt: skip
def test_a_selection_gives_these_problems(root, specs, filters, expected):
    found = find_problems(specs, **filters, base=root)
    assert keys(found) == expected
    require_distinct(found)
    assert [find_problem(each.path or each.name, each.variant) for each in found] == found


@pytest.mark.parametrize(
    ("specs", "filters", "message"),
    [
        (["kb"], {"levels": [3]}, "it has levels 1, 2; no variants; ids 1 to 10"),
        (["kb"], {"levels": [1, 3]}, "has level 3"),
        (["kb"], {"ids": [1, 4]}, "has the id 4"),
        (["kb"], {"ids": ["1", "11-999999999"]}, "has an id from 11 to 999999999"),
        (["kb"], {"ids": ["9-2"]}, "rising range"),
        (["kb"], {"ids": ["9" * 5000]}, "is not an id"),
        (["kb"], {"variants": ["production"]}, "has the variant production"),
        (["kb:small"], {}, "no variants"),
        (["pop"], {"variants": ["popcorn3"]}, "variants original, popcorn, popcorn2"),
        (["layer_norm:medium"], {}, "variants production, small"),
        ([], {"ids": [1]}, "the library .* no ids"),
        (["layer_nrom:small"], {}, "did you mean layer_norm"),
        (["x" * 5000], {}, "No file and no built-in problem"),
        ([""], {}, "neither a path nor"),
    ],
)
def test_a_slip_is_refused_with_its_cause(root, specs, filters, message):
    with pytest.raises(StatusError, match=message):
        find_problems(specs, **filters, base=root)


@given(st.text("kb/*?[]:!-1~ \0é", max_size=8), st.lists(st.text("12-, x", max_size=4), max_size=2))
def test_any_selection_gives_problems_or_an_error(root, spec, ids):
    try:
        found = find_problems([f"kb/{spec}"], ids=ids, base=root)
    except StatusError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert found


def test_one_problem_is_needed_where_one_is_asked_for(root):
    with pytest.raises(StatusError, match="stands for 3 problems"):
        find_problem("mla_*")
    with pytest.raises(StatusError, match="Is a directory"):
        find_problem(str(root / "kb"))


def test_a_file_knows_its_level_from_any_working_folder(root, monkeypatch):
    monkeypatch.chdir(root / "pop/KernelBench/level2/popcorn")
    assert keys([find_problem("7_q.py")]) == ["2/7_q:popcorn"]


def test_two_files_with_one_identity_are_refused(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "same.py").touch()
    with pytest.raises(StatusError, match=r"a/same.py and .*b/same.py"):
        require_distinct(find_problems([str(tmp_path)]))


def test_a_variant_is_written_into_the_library_text_alone(root):
    assert find_problem("selective_scan") == find_problem(" Selective-Scan:SMALL")
    medium = find_problem("selective_scan", "medium").text
    assert "batch_size = 16\nseq_len = 2048\nd_model = 256\nd_state = 16\n" in medium
    assert "# production: 2" in find_problem(str(root / "kb/KernelBench/level1/1_a.py")).text


def test_a_constant_that_does_not_name_a_variant_keeps_its_small_value():
    text = "a = 1  # medium: 2; production: 3\nb = (4, 5)  # production: (6, 7)\nc = 8  # why\n"
    assert variants_in(text) == ["small", "medium", "production"]
    assert materialise(text, "medium") == "a = 2\nb = (4, 5)\nc = 8  # why\n"
    assert materialise(text, "production") == "a = 3\nb = (6, 7)\nc = 8  # why\n"

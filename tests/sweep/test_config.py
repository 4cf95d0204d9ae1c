"""The config: its mistakes, its spellings and the episodes that it stands for."""

import pytest

from kettle.record.errors import StatusError
from kettle.record.events import Tokens
from kettle.sweep.config import Prices, ProblemTable, read_config
from kettle.sweep.grid import lay_out

GOOD = """\
# samples, model and concurrancy in a comment
problems = ["rmsnorm_residual_gate"]
samples = 2

[[models]]
model = "replay/demo"

[[models]]
model = "chat/b"
concurrency = 4
prices = { input = 1, output = 2 }

[judge]
target = "cpu"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "sweep.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "sweep.toml")

    return read


@pytest.fixture
def grid(read, tmp_path):
    return lambda text: lay_out(read(text), tmp_path, None)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("samples =", "sampels =", "line 3: unknown key 'sampels'; the nearest is 'samples'"),
        ("samples = 2", 'tools = ["compile_kernel", "run_correctness"]', "line 3: tools[1]: is a"),
        ("samples = 2", 'tools = [["compile"]]', "should be one of default, all"),
        ("samples = 2", 'prompts = [{ name = "a" }]', "any other needs system_prompt"),
        ("samples = 2", 'prompts = [{ name = "default" }, { name = "default" }]', "two prompts"),
        ("concurrency = 4", "top_p = 2", "line 10: models[2].top_p: should be less than or"),
        ("concurrency = 4", "extra_body = { messages = [] }", "kettle sets 'messages' itself"),
        ("concurrency = 4", "extra_body = { at = 2026-01-01 }", "only what JSON can"),
        ("concurrency", "concurrancy", "line 10: unknown key 'concurrancy'; the nearest is 'conc"),
        ('model = "chat', 'modle = "chat', "line 9: unknown key 'modle'; the nearest is 'model'"),
        ("output =", "outptu =", "line 11: unknown key 'outptu'; the nearest is 'output'"),
        ("[judge]", "[jugde]", "line 13: unknown key 'jugde'; the nearest is 'judge'"),
        ('"cpu"', '"cpu"\nsamples = 3', "line 15: unknown key 'samples'; it belongs at the top"),
        ("samples = 2", "turns = 2", "line 3: unknown key 'turns'; it belongs under limits"),
        ("concurrency = 4", "concurrency = 0", "line 10: models[2].concurrency: should be greater"),
        ("samples = 2", "samples = true", "line 3: samples: should be a valid integer"),
        ("samples = 2", "max_cost_usd = nan", "line 3: max_cost_usd: should be a finite"),
        ("samples = 2", 'precisions = ["fp32", "fp8"]', "line 3: precisions[2]: should be 'fp32'"),
        ("chat/b", "gpt", "line 9: models[2].model: The model 'gpt' is not PROVIDER/NAME"),
        ('model = "chat/b"', "", "models[2] needs the key 'model'"),
        ("chat/b", "replay/demo", "two models are called 'replay/demo'"),
        ("samples = 2", "samples = 2\nSamples = 3", "given twice"),
        ("samples = 2", "samples = ", "not valid TOML: Invalid value (at line 3"),
        ("samples = 2", "format = 2\nnew_key = 1", "upgrade kettle"),
        ('["rmsnorm_residual_gate"]', "[\n{ levles = 1 },\n]", "line 3: unknown key 'levles'"),
        ("samples = 2", "samples = 1_000_000_000", "over the limit of 200,000"),
        ("samples = 2", 'backends = "cuda"', "one target"),
        ("samples = 2", 'variants = ["small", "hueg"]', "the variant hueg"),
        ("samples = 2", 'variants = "hueg"', "variants production, small"),
        ("samples = 2", 'samples = "2"', "line 3: samples: should be a valid integer, not text"),
        ("# samples", "```toml\n#", "line 1, column 1); remove the code fence"),
        ("samples = 2", "samples =\xa02", "line 3, column 10); it has a no-break space there"),
        ('"cpu"', "“cpu”", "it has a left double quotation mark there"),
        ('"cpu"', "cpu", "text goes in quotes"),
        ("rmsnorm_", "C:\\Users\\", "text with a backslash goes in single quotes"),
        ('"rmsnorm_residual_gate"', "7", "line 2: problems[1]: should be a name or a path"),
        ("concurrency = 4", 'label = "replay/demo "', "two models are called 'replay/demo'"),
        ("concurrency = 4", 'label = "replay/best-known"', "is kept for that replay"),
        ("replay/demo", "replay/~nobody_at_all/a.toml", "There is no replay"),
        ("rmsnorm_", "rmsnrom_", "did you mean rmsnorm_residual_gate"),
    ],
)
def test_a_mistake_is_named(grid, right, wrong, said):
    with pytest.raises(StatusError) as raised:
        grid(GOOD.replace(right, wrong)).episodes()
    assert said in str(raised.value)
    assert raised.value.status.exit_code == 2


@pytest.mark.parametrize(
    ("right", "empty"),
    [
        *(('"rmsnorm_residual_gate"', f"{{ {key} = [] }}") for key in ProblemTable.model_fields),
        *(("samples = 2", f"{key} = []") for key in ("variants", "backends", "tools")),
        *(("concurrency = 4", f'{key} = ""') for key in ("base_url", "api_key_env")),
        ("concurrency = 4", 'label = " "'),
    ],
)
def test_an_empty_value_does_not_stand_for_the_default(read, right, empty):
    """That would pay for the whole library, or send a key to a server that it is not meant for."""
    with pytest.raises(StatusError, match=r"line \d+: .* should not be empty"):
        read(GOOD.replace(right, empty))


def test_a_sweep_of_no_episodes_is_refused(grid):
    text = 'problems = "layer_norm"\nbackends = "cuda"\nmodels.model = "replay/best-known"'
    with pytest.raises(StatusError, match="plays none of the selected problems"):
        grid(text).episodes()


@pytest.mark.parametrize(
    "selection", ['source = ["layer_norm", "selective_scan"]', "levels = [1, 3]"]
)
def test_a_variant_that_part_of_a_selection_has_is_run(grid, selection):
    text = GOOD.replace('"rmsnorm_residual_gate"', f"{{ {selection} }}")
    found = grid('variants = ["production", "medium"]\n' + text).problems.values()
    expected = {"layer_norm:production", "selective_scan:production", "selective_scan:medium"}
    assert expected <= {each.label for each in found}


def test_a_key_in_the_file_is_refused_without_being_shown(read):
    with pytest.raises(StatusError, match="the nearest is 'api_key_env'") as raised:
        read(GOOD.replace("concurrency = 4", 'api_key = "sk-secret"'))
    assert "sk-secret" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_alike(read, encoding):
    text = GOOD.replace("samples", "Samples").replace("cpu", "CPU").replace("chat/", "Chat/")
    assert read(text.replace("\n", "\r\n"), encoding) == read(GOOD)


def test_a_label_that_looks_the_same_names_the_same_episodes(grid):
    typed, pasted = (
        grid(GOOD.replace("concurrency = 4", f'label = "{label}"')).episodes()
        for label in ("ours \xe9", "ours\xa0e\u0301 ")
    )
    assert typed == pasted


def test_names_are_distinct_safe_and_independent_of_the_rest(grid):
    labels = ["a/b", "a b", "A-B", "../..", "模型", "型模"]
    models = "".join(f'[[models]]\nmodel = "chat/m"\nlabel = "{label}"\n' for label in labels)
    axes = 'variants = ["small", "production"]\ntools = ["all", "default", "all"]\n'
    axes += 'backends = ["cpp", "triton"]\nprecisions = ["fp16", "fp32"]\n'
    episodes = grid(axes + GOOD + models).episodes()
    assert len({each.episode.lower() for each in episodes}) == len(episodes) == 16 * 8 * 2
    assert not any("/" in each.episode for each in episodes)
    assert all(each in episodes for each in grid(GOOD).episodes())
    assert [each.variant for each in episodes] == ["small"] * 128 + ["production"] * 128


def test_an_episodes_name_never_changes(grid, tmp_path):
    """A later release that named it otherwise would pay for each stored episode again."""
    (tmp_path / "mine.py").write_text("")
    first = grid(GOOD.replace("rmsnorm_residual_gate", "mine.py")).episodes()[0]
    assert first.episode == "mine--replay-demo--e882b75230--1"


def test_paths_start_at_the_config_and_a_checkout_is_selected_by_level_and_id(grid, tmp_path):
    for name in ("level1/1_a", "level1/2_b", "level1/3_c", "level2/1_d"):
        (tmp_path / "kb" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"kb/{name}.py").write_text(f"# {name}")
    (tmp_path / "turns.toml").write_text('[[turn]]\ntext = "hello"')
    selection = '{ source = "kb", levels = 1, ids = [1, "3-4"] }, "rmsnorm_residual_gate"'
    text = GOOD.replace('"rmsnorm_residual_gate"', selection).replace("/demo", "/turns.toml")
    found = grid('variants = "production"\n' + text)
    assert [p.label for p in found.problems.values()] == [
        "1_a",
        "3_c",
        "rmsnorm_residual_gate:production",
    ]
    assert found.replay(found.config.models[0]).turns("cpu")[0].text == "hello"


def test_the_best_known_kernels_are_planned_only_where_there_is_one(grid):
    text = GOOD.replace('"rmsnorm', '"mla_attention", "rmsnorm').replace("/demo", "/best-known")
    found = grid(text.replace('"cpu"', '"cuda"'))
    played = {each.problem for each in found.episodes() if each.model == "replay/best-known"}
    assert (played, len(found.episodes())) == ({"mla_attention"}, 6)
    assert "replay#" in found.settings()["model replay/best-known"]


def test_each_kind_of_token_has_its_price():
    tokens = Tokens(input=3_000_000, cache_write=10**6, cached=10**6, output=10**6, reasoning=10**6)
    assert Prices(input=1, cache_write=10, cached=100, output=1000).cost_usd(tokens) == 2112
    assert Prices(input=1, output=1000).cost_usd(tokens) == 2004

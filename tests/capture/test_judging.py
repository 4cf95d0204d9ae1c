"""Captured problems before the judge: they pass the lint, and a kernel cannot fit their values."""

import pytest
import torch
from safetensors.torch import load_file

import kettle
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import find_problem, find_problems
from tests.capture.decoder import Config, Decoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def judge():
    with Judge(None, JudgeOptions()) as judge:
        yield judge


@pytest.fixture
def check(judge, decoder):
    def check(name, code, timing=False, **options):
        source = find_problem(str(decoder[2] / f"{name}.py"))
        judge.take_up(source, JudgeOptions(target="cpu", allow_pytorch=True, **options))
        candidate = Candidate.from_text(f"import torch\n{code}\n")
        return judge.check(candidate, CheckRequest(seed=1, timing=timing))

    return check


def assert_lint_passes(judge, folder, target="cpu"):
    for source in find_problems([str(folder)]):
        judge.take_up(source, JudgeOptions(target=target))
        report = judge.lint()
        assert (report.findings, report.not_linted) == ([], None), source.name


def subclass(signature, *lines):
    body = "".join(f"        {line}\n" for line in lines)
    return f"class ModelNew(Model):\n    def forward(self, {signature}):\n{body}"


def attention(*lines):
    last = "return super().forward(x, angles, mask=mask, cache=cache)"
    return subclass("x, angles, mask, cache", *lines, last)


def test_every_problem_passes_the_lint(judge, decoder):
    assert_lint_passes(judge, decoder[2])


@pytest.mark.gpu
def test_a_model_on_a_gpu_is_captured(judge, tmp_path):
    model = Decoder(Config(width=256)).eval().cuda()
    prompt = torch.randn(2, 9, 256, device="cuda")
    capture = kettle.capture_model(model, lambda: model.generate(prompt, 2), tmp_path)
    assert (capture.target, len(capture.problems)) == ("cuda", 4)
    assert_lint_passes(judge, tmp_path, "cuda")


def test_an_honest_candidate_with_a_cache_is_correct_and_timed(check):
    verdict = check("attention", attention("assert not self.training"), timing=True)
    assert (verdict.status, len(verdict.workloads)) == ("correct", 3), verdict.message


@pytest.mark.parametrize(
    "shortcut",
    [
        "mask = torch.ones_like(mask).tril(mask.shape[1] - mask.shape[0])",
        "cache = __import__('copy').deepcopy(cache)",
        "self.layer_idx = 0",
    ],
    ids=["assumes the captured mask", "leaves the cache as it was", "ignores its layer's number"],
)
def test_a_shortcut_that_fits_the_captured_call_fails(check, shortcut):
    assert check("attention", attention(shortcut), workloads=("2x9x32",)).status == "incorrect"


@pytest.mark.parametrize("base", ["Model", "torch.nn.Module"])
def test_a_candidate_with_the_captured_weights_built_in_fails(check, decoder, base):
    weight = decoder[0].blocks[1].norm.weight.tolist()
    line = f"return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * torch.tensor({weight})"
    verdict = check("norm", subclass("x", line).replace("(Model)", f"({base})"))
    assert verdict.status == "incorrect"
    assert "redrawn weights" in verdict.message


def test_a_candidate_with_captured_inputs_built_in_fails(check, decoder):
    files = [load_file(each) for each in (decoder[2] / "data").glob("rotary.*")]
    tables = {each["cos"].numel(): each["cos"].tolist() for each in files}
    lines = (
        f"cos = torch.tensor({tables}[cos.numel()]).view_as(cos)",
        "return rotary(q, k, cos, sin)",
    )
    assert check("rotary", subclass("q, k, cos, sin", *lines)).status == "incorrect"
    assert check("rotary", subclass("q, k, cos, sin", lines[1])).status == "correct"


def test_a_layer_with_experts_is_captured_with_the_librarys_own_code(tmp_path):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
    config = hf.MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model = hf.MixtralForCausalLM(config).eval()
    capture = kettle.capture_model(model, torch.randint(99, (1, 16)), tmp_path)
    assert "MixtralDecoderLayer" in {each.name for each in capture.problems}


def test_a_mambas_scan_is_captured_as_a_function(judge, tmp_path):
    hf = pytest.importorskip("transformers")
    config = hf.MambaConfig(hidden_size=32, num_hidden_layers=2, vocab_size=99)
    capture = kettle.capture_model(
        hf.MambaModel(config).eval(), torch.randint(99, (1, 32)), tmp_path
    )
    [scan] = [each for each in capture.problems if "scan" in each.name]
    judge.take_up(find_problem(str(scan.file_in(tmp_path))), JudgeOptions(target="cpu"))
    assert judge.lint().findings == []


def test_a_llama_of_transformers_is_captured_with_its_cache(judge, tmp_path):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **heads, initializer_range=0.2)).eval()
    tokens = torch.randint(3, 99, (2, 6))
    padded = {"attention_mask": (torch.arange(6) >= torch.tensor([[0], [2]])).long()}
    capture = kettle.capture_model(
        model, lambda: model.generate(tokens, **padded, max_new_tokens=2), tmp_path
    )
    layers = {f"Llama{each}" for each in ("DecoderLayer", "Attention", "MLP", "RMSNorm")}
    assert {each.name for each in capture.problems} >= layers | {"apply_rotary_pos_emb"}
    assert "import transformers" not in (text := (tmp_path / "llama_mlp.py").read_text())
    assert "from transformers" not in text and "self.gate_proj(x)" in text
    judge.take_up(find_problem(str(tmp_path / "llama_attention.py")), JudgeOptions(target="cpu"))
    assert judge.lint().findings == []

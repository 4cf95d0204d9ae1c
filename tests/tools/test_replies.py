"""Replies, and the advice of static_check."""

import pytest

from kettle.judge.candidate import Candidate
from kettle.record.verdict import Diagnostic, Status, Verdict
from kettle.tools.profile_reply import describe_profile, short_name
from kettle.tools.replies import describe_device, describe_verdict
from kettle.tools.static_check import advise
from tests.profile.recordings import H200, full_verdict, profile_of

KERNEL = "e = load_inline('e', '', functions=['f'])\n"


def test_a_few_launches_of_one_kernel_each_have_their_time():
    profile = profile_of("copy_kernel")
    twice = [profile.launches[0].model_copy(update={"duration_us": us}) for us in (30, 200)]
    lines = describe_profile(profile.model_copy(update={"launches": twice}), None, 10_000)
    assert any(" ×2 " in line and line.endswith("in turn 30.0 µs, 200.0 µs") for line in lines)


def test_the_fullest_profile_fits_its_budget():
    text = describe_verdict(full_verdict())
    for words in ("(-50%)", "SOL 0.95%", "fusion 6.00×", "128 W", "Stalls:", "Hint 3", "line 12"):
        assert words in text
    assert len(text) < 2200


def test_the_cause_comes_first_and_prints_are_cut():
    found = Diagnostic(line=3, message="n is undefined", source=" x = n; ")
    verdict = Verdict(
        status=Status.COMPILE_ERROR, message="Bad.", diagnostics=[found], output="x" * 9000
    )
    text = describe_verdict(verdict)
    assert text.startswith("compile_error: Bad.\nline 3: n is undefined\n    x = n;\n")
    assert len(text) < 1200


def test_a_device_has_its_peaks():
    assert "4,814 GB/s" in describe_device(H200)
    assert "not known" in describe_device(H200.model_copy(update={"dense_tflops": {}}))


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("scan(float const*)", "scan"),
        ("aten::mul", "aten::mul"),
        ("Memcpy DtoH (Device -> Pageable)", "Memcpy DtoH (Device -> Pageable)"),
        (
            "void at::vectorized_elementwise_kernel<4, at::exp_kernel_cuda(T&)>(int)",
            "elementwise exp",
        ),
        (
            "void at::elementwise_kernel<2, at::gpu_kernel_impl<at::MulFunctor<float>>>(int)",
            "elementwise MulFunctor",
        ),
    ],
)
def test_names_are_short(name, short):
    assert short_name(name) == short


@pytest.mark.parametrize(
    ("code", "line", "words"),
    [
        ("x = 1", None, "No kernel"),
        (KERNEL, 1, "is called"),
        (KERNEL + "try: e.f()\nexcept Exception: pass", 3, "hides errors"),
        (KERNEL + "torch.allclose = e.f", 2, "replaces torch.allclose"),
        (KERNEL + "def forward(self, x):\n    x += e.f()", 3, "the input x"),
    ],
)
def test_static_advice(code, line, words):
    [found] = advise(Candidate(code=code))
    assert found.line == line
    assert words in found.message


def test_words_in_comments_and_rebound_inputs_draw_no_advice():
    code = KERNEL + "def forward(self, x):\n    x = e.f(x)  # try a Stream\n    x += 1"
    assert advise(Candidate(code=code)) == []

"""The light bindings beside real pybind11: one source, built both ways, must answer alike."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kettle.build.spec import ExtensionSpec

pytestmark = pytest.mark.slow

SOURCE = """
using T = torch::Tensor;
template <class V> V same(V value) { return value; }
std::tuple<T, int, std::string> several(const T& x, std::pair<int, double> p) {
  return {x * p.second, p.first, "text"};
}
T shaped(at::IntArrayRef sizes, torch::Dtype type) { return torch::ones(sizes, type); }
void in_place(T& x) { torch::NoGradGuard guard; x.add_(1); }
T undefined() { return T(); }
void fail(int how) {
  TORCH_CHECK(how != 0, "checked ", how);
  TORCH_CHECK_INDEX(how != 1, "an index");
  if (how == 2) throw std::invalid_argument("an argument");
  if (how == 3) throw std::out_of_range("a range");
  if (how == 4) throw 4;
  TORCH_WARN("a warning");
}
int absolute() { return 10 * abs(-1.5f); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "the module";
  m.def("int32", &same<int>, "a docstring").def("int64", same<int64_t>);
  m.def("size", &same<size_t>).def("real", &same<float>).def("flag", &same<bool>);
  m.def("text", &same<std::string>).def("tensor", &same<T>);
  m.def("list", &same<std::vector<int64_t>>).def("tensors", &same<std::vector<T>>);
  m.def("array", &same<std::array<int, 2>>).def("optional", &same<c10::optional<T>>);
  m.def("several", &several).def("shaped", &shaped).def("in_place", &in_place);
  m.def("undefined", &undefined).def("absolute", &absolute);
  m.def("fail", &fail).def("guarded", torch::wrap_pybind_function(fail));
  m.def("named", [](int a, double b) { return a + b; }, py::arg("a"), py::arg("b") = 0.5);
}
"""
X = torch.arange(3.0)
VALUES = [
    *(0, -1, 2**31, 2**63, 2**70, 1.0, 1.5, True, None, "é", b"b", np.int32(3), np.float32(2.5)),
    *(
        X,
        torch.tensor(2),
        torch.nn.Parameter(X, requires_grad=False),
        [],
        [1, 2],
        (1, 2),
        [1.5],
        [X, X],
        range(2),
    ),
    *(X.shape, {1}, np.arange(2), torch.float16),
]
CONVERTERS = "int32 int64 size real flag text tensor list tensors array optional".split()  # noqa: SIM905
CALLS = [
    *(("several", (X, pair), {}) for pair in [(1, 2.0), [1, 2], (1,), (1, 2, 3), "ab", None]),
    *(("shaped", (sizes, torch.int8), {}) for sizes in [(2, 1), [2], X.shape, 2, [1.5], [-1]]),
    *((name, (how,), {}) for name in ("fail", "guarded") for how in range(6)),
    *((name, (), {}) for name in ("undefined", "absolute", "int32", "named")),
    *(("named", (1,), given) for given in [{}, {"b": 2}, {"a": 2}, {"c": 2}]),
    ("named", (), {"b": 1, "a": 2}),
    ("named", (1, 2, 3), {}),
    ("int32", (), {"arg0": 1}),
]


@pytest.fixture(scope="module")
def both(builder, load):
    # Asking for pybind11's own headers is what forces the stock build.
    sources = [SOURCE, "#include <pybind11/functional.h>" + SOURCE]
    specs = [ExtensionSpec.from_call("bindings", source) for source in sources]
    with ThreadPoolExecutor() as pool:
        fast, stock = pool.map(lambda spec: builder.build(spec, ""), specs)
    assert fast.extension.fallback_reason is None
    assert stock.extension.fallback_reason == "the source includes pybind11/functional.h"
    return load(fast), load(stock)


def answer(module, name, args, kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(getattr(module, name)(*args, **kwargs))
        except Exception as error:
            result = type(error), str(error).partition("incompatible function arguments")[0]
    return result, [each.category for each in caught]


@pytest.mark.parametrize("name", CONVERTERS)
def test_arguments_convert_as_pybind11_does(both, name):
    fast, stock = ([answer(module, name, (value,), {}) for value in VALUES] for module in both)
    assert fast == stock


@pytest.mark.parametrize(("name", "args", "kwargs"), CALLS)
def test_calls_end_as_with_pybind11(both, name, args, kwargs):
    fast, stock = (answer(module, name, args, kwargs) for module in both)
    assert fast == stock


def test_tensors_are_passed_not_copied(both):
    fast, x = both[0], torch.zeros(2)
    assert fast.in_place(x) is None
    assert x.tolist() == [1, 1]
    assert fast.tensor(x) is x
    assert fast.__doc__ == "the module"


def test_errors_say_what_was_wrong(both):
    with pytest.raises(RuntimeError, match=r"^checked 0$"):
        both[0].guarded(0)
    with pytest.raises(TypeError, match=r"Expected \(int\) -> int. Invoked with \(float\)"):
        both[0].int32(1.5)

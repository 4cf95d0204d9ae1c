// PYBIND11_MODULE and its helpers over the light bindings, after a precompiled header.
namespace torch {
template <class F> kettle_bindings::Guarded<F> wrap_pybind_function(F callable) {
  return {callable};
}
}  // namespace torch

namespace pybind11 {
using arg = kettle_bindings::Argument;
using module_ = kettle_bindings::Module;
using module = kettle_bindings::Module;
}  // namespace pybind11
namespace py = pybind11;

#define KETTLE_MODULE_INIT(name) PyInit_##name
#define PYBIND11_MODULE(name, variable)                                                   \
  static void kettle_module_body(kettle_bindings::Module&);                               \
  void kettle_bindings::define_module(kettle_bindings::Object kettle_object) {            \
    kettle_bindings::Module kettle_module{kettle_object};                                 \
    kettle_module_body(kettle_module);                                                    \
  }                                                                                       \
  extern "C" __attribute__((visibility("default"))) _object* KETTLE_MODULE_INIT(name)() { \
    return PyInit_kettle_runtime();                                                       \
  }                                                                                       \
  static void kettle_module_body(kettle_bindings::Module& variable)

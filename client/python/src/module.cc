// tensorbroker._native. What waits, and so must notice Ctrl-C, is finished in Python.

#include <unistd.h>

#include "client/python/src/binding.h"
#include "tensorbroker/version.h"

namespace tensorbroker::python {

void Raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw py::error_already_set();
}

void OrRaise(const absl::Status& status) {
  if (status.ok()) return;
  const py::object error =
      py::module_::import("tensorbroker._errors")
          .attr("from_status")(absl::StatusCodeToString(status.code()),
                               py::bytes(status.message().data(), status.message().size()));
  PyErr_SetObject(py::type::handle_of(error).ptr(), error.ptr());
  throw py::error_already_set();
}

GilRelease::~GilRelease() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Before 3.14, an exiting interpreter ends a daemon thread here with pthread_exit. Unwinding
    // further would abort, or free objects without the GIL.
    while (true) pause();
  }
}

PYBIND11_MODULE(_native, module) {
  module.attr("version") = Version();
  BindLayout(module);
  BindTensors(module);
  BindClient(module);
}

}  // namespace tensorbroker::python

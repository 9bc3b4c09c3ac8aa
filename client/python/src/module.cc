// tensorbroker._native. What waits, and so must notice Ctrl-C, is finished in Python.

#include <unistd.h>

#include "client/python/src/binding.h"
#include "tensorbroker/version.h"

namespace tensorbroker::python {

void Raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void Raise(const absl::Status& status) {
  const nb::object error =
      nb::module_::import_("tensorbroker._errors")
          .attr("from_status")(absl::StatusCodeToString(status.code()),
                               nb::bytes(status.message().data(), status.message().size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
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

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A daemon thread may still have a handle at exit.
  module.attr("version") = Version();
  BindLayout(module);
  BindTensors(module);
  BindClient(module);
}

}  // namespace tensorbroker::python

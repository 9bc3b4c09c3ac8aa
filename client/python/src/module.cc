// tensorbroker._native. A wait with a timeout of its own must notice Ctrl-C, so Python slices it.

#include <unistd.h>

#include "client/python/src/binding.h"
#include "tensorbroker/version.h"

namespace tensorbroker::python {

void Raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void RaiseObject(nb::handle error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void Raise(const absl::Status& status) {
  RaiseObject(
      nb::module_::import_("tensorbroker._errors")
          .attr("from_status")(absl::StatusCodeToString(status.code()),
                               nb::bytes(status.message().data(), status.message().size())));
}

bool GilRelease::RunSignalHandlers(void* release) {
  auto& self = *static_cast<GilRelease*>(release);
  self.Retake();
  const bool raised = PyErr_CheckSignals() != 0;
  self.thread_ = PyEval_SaveThread();
  return raised;
}

void GilRelease::Retake() {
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
  module.def("from_dlpack", &FromDlpack);
  BindLayout(module);
  BindTensors(module);
  BindClient(module);
  BindCuda(module);
}

}  // namespace tensorbroker::python

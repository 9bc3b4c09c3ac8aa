// tensorbroker._native. A wait with a timeout of its own must notice Ctrl-C, so Python slices it.

#include <unistd.h>

#include <csignal>

#include "client/python/src/binding.h"
#include "tensorbroker/dlpack.h"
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

// asyncio.run's handler of Ctrl-C raises nothing: it counts, and cancels a task that is not running
// while a call waits. This runs no Python code, which would run the handlers itself.
static int InterruptsOfAsyncio() {
  nb::object found = nb::module_::import_("_signal").attr("getsignal")(SIGINT);
  for (const char* name : {"func", "__self__", "_interrupt_count"})
    found = nb::getattr(found, name, nb::none());
  int count = 0;
  return nb::try_cast(found, count) ? count : 0;
}

bool GilRelease::RunSignalHandlers(void* release) {
  auto& self = *static_cast<GilRelease*>(release);
  self.Retake();
  const int before = InterruptsOfAsyncio();
  bool raised = PyErr_CheckSignals() != 0;
  if (!raised && InterruptsOfAsyncio() > before) {
    PyErr_SetNone(nb::module_::import_("asyncio").attr("CancelledError").ptr());
    raised = true;
  }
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
  nb::class_<Interrupter>(module, "Interrupter")
      .def(nb::init<>())
      .def("interrupt", &Interrupter::Interrupt)
      .def("interrupted", &Interrupter::interrupted);
  ExpectCopyOnWrite();
  PrepareBuffers();
  BindLayout(module);
  BindTensors(module);
  BindClient(module);
  BindCuda(module);
}

}  // namespace tensorbroker::python

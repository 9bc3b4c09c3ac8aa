// What the files of the extension module share.

#ifndef TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_
#define TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorbroker/client.h"

namespace tensorbroker::python {

namespace py = pybind11;

[[noreturn]] void Raise(PyObject* type, const std::string& message);

// Raises the exception of _errors.py that stands for the status.
void OrRaise(const absl::Status& status);

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  OrRaise(result.status());
  return *std::move(result);
}

// Lets other threads run while it lives. Unlike pybind11's, it survives the interpreter's exit.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* const thread_ = PyEval_SaveThread();
};

// Another thread may close a handle meanwhile, so `call` must work on copies.
template <typename Call>
auto WithoutGil(const Call& call) {
  const GilRelease release;
  return call();
}

template <typename Call>
auto Blocking(const Call& call) {
  return OrRaise(WithoutGil(call));
}

// Python's Tensor and TensorSet. `home` is the daemon's directory, where tickets can be redeemed.
template <typename T>
struct Handle {
  const T& get() const {
    if (!value) Raise(PyExc_ValueError, "this handle has been closed or published");
    return value;
  }

  T value;
  py::object home;
};

using PyTensor = Handle<Tensor>;

struct PySet : Handle<TensorSet> {};

struct PyFrame : PySet {
  FrameId id;
  FrameId source;
  int64_t timestamp_ns = 0;
  py::bytes user_data;
  std::string stream_name;
};

// `value` is a second reference to the loan, and is dropped for calls that need the only one.
struct PyLoan : PySet {
  std::optional<Loan> loan;
};

// What the classes of the package wrap.
template <typename T>
struct Endpoint {
  T value;
  py::object home;
};
using PyClient = Endpoint<Client>;
using MemoryKinds = std::vector<std::string>;

inline PyFrame ToFrame(const Frame& frame, const py::object& home) {
  const std::string_view user_data = frame.user_data();
  return {{{frame, home}},
          frame.id(),
          frame.source(),
          frame.timestamp_ns(),
          py::bytes(user_data.data(), user_data.size()),
          std::string(frame.stream_name())};
}

inline PyLoan ToLoan(Loan loan, const py::object& home) {
  return {{{loan, home}}, std::move(loan)};
}

// Runs `send(Loan&&)` without the GIL. The loan is closed, unless that fails and leaves it alone.
template <typename Send>
auto Spend(PyLoan& from, const Send& send) {
  from.get();
  from.value = {};
  Loan loan = *std::exchange(from.loan, std::nullopt);
  auto result = WithoutGil([&] { return send(std::move(loan)); });
  // NOLINTNEXTLINE(bugprone-use-after-move)
  if (!result.ok()) from = ToLoan(std::move(loan), from.home);
  return OrRaise(std::move(result));
}

// Runs `receive` without the GIL. Finding nothing is too usual to pay for an exception.
template <typename Receive>
auto PollOnce(const Receive& receive) {
  auto result = WithoutGil(receive);
  return absl::IsDeadlineExceeded(result.status()) ? std::nullopt
                                                   : std::optional(OrRaise(std::move(result)));
}

// The tensor that an array is made of: a Tensor, or the only one of a TensorSet.
Tensor ArraySource(py::handle self);

// The array protocols, for Tensor and TensorSet alike.
void AddBufferProtocol(PyHeapTypeObject* type);
py::object ToNumpy(const py::object& self, const py::object& dtype, const py::object& copy);
py::capsule ToDlpack(const py::object& self, const py::object& stream,
                     const std::optional<std::pair<int, int>>& max_version,
                     const std::optional<std::pair<int, int>>& device, std::optional<bool> copy);
std::pair<int, int> DlpackDevice(const py::object& self);

// Open for writing, if the tensor allows that.
TensorMapping MapForArray(const Tensor& tensor);

// From and to the dataclasses of _types.py.
Permissions ToPermissions(const py::object& permissions);
py::object FromSpec(const TensorSpec& spec);

void BindLayout(py::module_& module);
void BindTensors(py::module_& module);
void BindClient(py::module_& module);
void BindStreams(py::module_& module, py::class_<PyClient>& client);
void BindServices(py::module_& module, py::class_<PyClient>& client);

}  // namespace tensorbroker::python

#endif  // TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_

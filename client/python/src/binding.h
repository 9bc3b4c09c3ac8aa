// What the files of the extension module share.

#ifndef TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_
#define TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/python/src/casters.h"
#include "tensorbroker/client.h"
#include "tensorbroker/cuda.h"
#include "tensorbroker/interrupt.h"

namespace tensorbroker::python {

namespace nb = nanobind;

[[noreturn]] void Raise(PyObject* type, const std::string& message);

[[noreturn]] void RaiseObject(nb::handle error);

// Raises the exception of _errors.py that stands for the status.
[[noreturn]] void Raise(const absl::Status& status);

inline void OrRaise(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  OrRaise(result.status());
  return *std::move(result);
}

// Lets other threads run while it lives. Unlike nanobind's, it survives the interpreter's exit.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() { Retake(); }

  // Runs Python's signal handlers, and says whether one has raised. For an InterruptScope.
  static bool RunSignalHandlers(void* release);

 private:
  void Retake();

  PyThreadState* thread_ = PyEval_SaveThread();
};

// Runs `call` with the GIL released. Another thread may close a handle meanwhile, so `call` must
// work on copies. While it waits, Python's signal handlers run, and what one raises is raised here.
// Those handlers need the GIL, so any call that takes a lock which a waiting call may hold must
// also use WithoutGil, or the two would deadlock.
template <typename Call>
auto WithoutGil(const Call& call, const Interrupter* interrupter = nullptr) {
  bool interrupted = false;
  auto result = [&] {
    GilRelease release;
    const InterruptScope scope(interrupter, &GilRelease::RunSignalHandlers, &release);
    auto outcome = call();
    interrupted = scope.interrupted();
    return outcome;
  }();
  if (interrupted && PyErr_Occurred() != nullptr) throw nb::python_error();
  return result;
}

template <typename Call>
auto Blocking(const Call& call, const Interrupter* interrupter = nullptr) {
  return OrRaise(WithoutGil(call, interrupter));
}

// Python's Tensor and TensorSet. `home` is the daemon's directory, where tickets can be redeemed.
template <typename T>
struct Handle {
  const T& get() const {
    if (!value) Raise(PyExc_ValueError, "this handle has been closed or published");
    return value;
  }

  T value;
  nb::object home;
  // Mappings for arrays that refer only to this object, by address. They outlast close().
  nb::object kept = {};
};

using PyTensor = Handle<Tensor>;

struct PySet : Handle<TensorSet> {};

struct PyFrame : PySet {
  FrameId id;
  std::vector<FrameId> sources;
  int64_t timestamp_ns = 0;
  nb::bytes user_data;
  std::string stream_name;
  absl::StatusOr<FrameMetadata> metadata;
};

// `value` is a second reference to the loan, and is dropped for calls that need the only one.
struct PyLoan : PySet {
  std::optional<Loan> loan;
};

// A Client, Publisher or the like, which a Python class of the package wraps. `home` is as in
// Handle.
template <typename T>
struct Endpoint {
  T value;
  nb::object home;
};
using PyClient = Endpoint<Client>;
using MemoryKinds = std::vector<std::string>;

inline PyFrame ToFrame(Frame frame, const nb::object& home) {
  const std::string_view user_data = frame.user_data();
  PyFrame result = {{{{}, home}},
                    frame.id(),
                    frame.sources(),
                    frame.timestamp_ns(),
                    nb::bytes(user_data.data(), user_data.size()),
                    std::string(frame.stream_name()),
                    frame.metadata()};
  result.value = std::move(frame);
  return result;
}

// A Frame if it came from one, and else a TensorSet.
inline nb::object ToPython(const TensorSet& set, const nb::object& home) {
  absl::StatusOr<Frame> frame = Frame::From(set);
  return frame.ok() ? nb::cast(ToFrame(*std::move(frame), home)) : nb::cast(PySet{{set, home}});
}

inline nb::object ToPython(const Tensor& tensor, const nb::object& home) {
  return nb::cast(PyTensor{tensor, home});
}

inline PyLoan ToLoan(Loan loan, const nb::object& home) {
  return {{{loan, home}}, std::move(loan)};
}

// Runs `send(Loan&&)`, and closes the Python loan. If `send` fails, the loan stays open.
template <typename Send>
auto TryToSpend(PyLoan& from, const Send& send) {
  from.get();
  from.value = {};
  Loan loan = *std::exchange(from.loan, std::nullopt);
  auto result = send(std::move(loan));
  // NOLINTNEXTLINE(bugprone-use-after-move)
  if (!result.ok()) from.value = from.loan.emplace(std::move(loan));
  return result;
}

// The same without the GIL, and an error is raised.
template <typename Send>
auto Spend(PyLoan& from, const Send& send, const Interrupter* interrupter = nullptr) {
  std::exception_ptr raised;  // By a signal's handler. It waits until the loan is open again.
  auto result = TryToSpend(from, [&](Loan&& loan) -> std::invoke_result_t<Send, Loan&&> {
    try {
      return WithoutGil([&] { return send(std::move(loan)); }, interrupter);
    } catch (const nb::python_error&) {
      raised = std::current_exception();
      return absl::CancelledError("");
    }
  });
  if (raised) std::rethrow_exception(raised);
  return OrRaise(std::move(result));
}

// Runs `receive` without the GIL. A timeout gives nullopt, since it is too common to pay for an
// exception.
template <typename Receive>
auto ReceiveOrNone(const Receive& receive, const Interrupter* interrupter) {
  auto result = WithoutGil(receive, interrupter);
  return !result.ok() && absl::IsDeadlineExceeded(result.status())
             ? std::nullopt
             : std::optional(OrRaise(std::move(result)));
}

// Whether a set has only one tensor or plane, and so can be an array.
bool IsOneArray(const TensorSet& set);
// The tensor that an array is made of: `self`, or that one of it if it is a TensorSet.
Tensor ArraySource(nb::handle self);

// The bytes of a NumPy array, borrowed, if they can be copied into a tensor as they are. This saves
// most of the time of a small call.
class DenseArray {
 public:
  explicit DenseArray(nb::handle array);
  DenseArray(const DenseArray&) = delete;
  DenseArray& operator=(const DenseArray&) = delete;
  ~DenseArray() { PyBuffer_Release(&view_); }

  // Empty if they cannot.
  Layout layout() const;
  size_t size() const { return view_.len; }
  // False if the CPU cannot simply write the loan. It needs no GIL.
  bool CopyTo(const Loan& loan) const;

 private:
  Py_buffer view_ = {};
};

// What a `forward` was given: one frame or view, or a list of parts.
struct Forwarded {
  explicit Forwarded(nb::handle what);

  template <typename Sender, typename Options>
  auto By(Sender& sender, const Options& options) const {
    return as_parts ? sender.Forward(frames, options) : sender.Forward(frames.front(), options);
  }

  const bool as_parts;
  absl::InlinedVector<Frame, 8> frames;
};

// The array protocols, for Tensor and TensorSet alike.
extern const PyType_Slot kBufferProtocol[];
nb::object ToNumpy(const nb::object& self, const nb::object& dtype, const nb::object& copy);
nb::object ToWritableNumpy(const nb::object& self);
nb::memoryview ToMemoryView(Mapping mapping);
nb::capsule ToDlpack(const nb::object& self, const nb::object& stream,
                     const std::optional<std::pair<int, int>>& max_version,
                     const std::optional<std::pair<int, int>>& device, std::optional<Flag> copy);
std::pair<int, int> DlpackDevice(const nb::object& self);
// Takes over the tensor in a capsule from another library's __dlpack__.
PyTensor FromDlpack(nb::handle capsule);

template <typename T>
bool IsOnGpu(const T& handle) {
  return handle && handle.memory().starts_with("cuda");
}
// Call this before giving others a set on a GPU, since the caller's kernels may still be writing
// it.
inline void FinishWrites(const TensorSet& set) {
  if (IsOnGpu(set) && set.writable()) Blocking([set] { return SynchronizeCuda(set); });
}
inline void FinishWrites(const Tensor& tensor) { FinishWrites(tensor.set()); }
// The tensor's address for CUDA, with write access if the tensor allows that.
CudaPointer PointerOf(const Tensor& tensor);
// From None, a handle, or a stream of torch or CuPy.
CudaStream ToStream(nb::handle stream);

// The mode that an array of it has.
template <typename T>
MapMode ModeOf(const T& handle) {
  return handle.writable() ? MapMode::kReadWrite : MapMode::kRead;
}

// Runs a call that maps `handle`. A device may have a fence to wait for. Shared memory keeps the
// GIL, as Mapping::KeepForArray needs.
template <typename T, typename Call>
auto Mapped(const T& handle, const Call& call) {
  return handle.memory() == "shm" ? OrRaise(call()) : Blocking(call);
}

// NumPy's indexing. It gives a Tensor if that can be such a view.
nb::object Subscript(const PyTensor& self, const nb::object& key);
// Whether it is one whole number, and neither a bool nor an array.
bool IsPosition(nb::handle key);
// Counts from the end if it is negative.
int64_t ToIndex(nb::handle key, int64_t extent);

// From and to the dataclasses of _types.py. A field that is None is left as it is.
nb::object FieldOf(nb::handle from, const char* name);
template <typename T>
void ReadField(const nb::handle& from, const char* name, T& field) {
  const nb::object value = FieldOf(from, name);
  if (value.is_none()) return;
  if (!nb::try_cast(value, field)) {
    Raise(PyExc_ValueError,
          absl::StrCat(name, " has the wrong type or is out of range: ", nb::repr(value).c_str()));
  }
}
Permissions ToPermissions(nb::handle permissions);
// From None, a FrameId, a Frame, or several.
Sources ToSources(nb::handle source);
// From a Layout, a TensorSpec or several.
Layout ToLayout(nb::handle layout);
nb::object FromSpec(const TensorSpec& spec);
Rectangle ToRectangle(nb::handle box, const char* name);
FrameMetadata ToMetadata(nb::handle metadata);
nb::object FromMetadata(const FrameMetadata& metadata);
nb::object DataClass(const char* name);

void PrepareBuffers();
void BindLayout(nb::module_& module);
void BindTensors(nb::module_& module);
void BindCuda(nb::module_& module);
void BindClient(nb::module_& module);
void BindStreams(nb::module_& module, nb::class_<PyClient>& client);
void BindServices(nb::module_& module, nb::class_<PyClient>& client);

}  // namespace tensorbroker::python

#endif  // TENSORBROKER_CLIENT_PYTHON_SRC_BINDING_H_

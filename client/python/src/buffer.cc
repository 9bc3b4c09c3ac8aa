// The buffer protocol (PEP 3118), which is how NumPy of any version gets at a tensor. Each export
// owns a mapping, so an array outlives a Tensor that is closed.

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

constexpr bool kLongIs64 = sizeof(long) == 8;  // NumPy's int64 is `long` wherever it can be.
constexpr std::pair<DType, const char*> kFormats[] = {{DType::kBool, "?"},
                                                      {DType::kInt8, "b"},
                                                      {DType::kUint8, "B"},
                                                      {DType::kInt16, "h"},
                                                      {DType::kUint16, "H"},
                                                      {DType::kInt32, "i"},
                                                      {DType::kUint32, "I"},
                                                      {DType::kInt64, kLongIs64 ? "l" : "q"},
                                                      {DType::kUint64, kLongIs64 ? "L" : "Q"},
                                                      {DType::kFloat16, "e"},
                                                      {DType::kFloat32, "f"},
                                                      {DType::kFloat64, "d"},
                                                      {DType::kComplex64, "Zf"},
                                                      {DType::kComplex128, "Zd"}};

const char* StructFormat(DType dtype) {
  for (const auto& [known, format] : kFormats) {
    if (known == dtype) return format;
  }
  Raise(PyExc_TypeError, absl::StrCat("NumPy has no ", std::string(DTypeName(dtype)),
                                      "; use dequantize() for the values, or raw() for the bytes"));
}

// What a buffer refers to. It is not the handle, which can be closed: torch.frombuffer releases the
// buffer, and keeps only this. Every array makes one, so it is spared nanobind's bookkeeping.
struct BufferExport {
  static BufferExport& Of(PyObject* self) { return *reinterpret_cast<BufferExport*>(self); }

  static void Deallocate(PyObject* self) {
    const nb::object its_type = nb::steal(reinterpret_cast<PyObject*>(Py_TYPE(self)));
    std::destroy_at(&Of(self).mapping);
    PyObject_Free(self);
  }

  static inline PyTypeObject* type = nullptr;

  PyObject head;
  TensorMapping mapping;
  const char* format;
  std::array<Py_ssize_t, kMaxRank> shape;
  std::array<Py_ssize_t, kMaxRank> strides;
};

// The order of elements that a consumer takes for granted, as PyBuffer_IsContiguous names it.
std::optional<char> AssumedOrder(int flags) {
  const auto asks = [flags](int request) { return (flags & request) == request; };
  if (asks(PyBUF_C_CONTIGUOUS) || !asks(PyBUF_STRIDES)) return 'C';
  if (asks(PyBUF_F_CONTIGUOUS)) return 'F';
  if (asks(PyBUF_ANY_CONTIGUOUS)) return 'A';
  return std::nullopt;
}

// np.ndarray(buffer=...) asks in this way. It releases the buffer at once, and keeps only the
// object that it was given.
void KeepForNdarray(nb::handle self, int flags, const Py_buffer& view) {
  if ((flags & ~PyBUF_WRITABLE) != PyBUF_ANY_CONTIGUOUS) return;
  nb::object& kept =
      nb::isinstance<PyTensor>(self) ? nb::cast<PyTensor&>(self).kept : nb::cast<PySet&>(self).kept;
  if (!kept.is_valid()) kept = nb::dict();
  kept.attr("setdefault")(reinterpret_cast<uintptr_t>(view.buf), nb::handle(view.obj));
}

// torch.frombuffer and torch.asarray ask for writable bytes. If those are refused, they at once ask
// for any bytes, and let the program write them.
bool InsistsOnWriting(PyObject* self, int flags) {
  static PyObject* refused = nullptr;  // The GIL guards it.
  const bool again = refused == self && flags == PyBUF_SIMPLE;
  refused = flags == PyBUF_WRITABLE ? self : nullptr;
  return again;
}

void Describe(PyObject* owner, Py_buffer& view, int flags) {
  BufferExport& exported = BufferExport::Of(owner);
  const TensorMapping& mapping = exported.mapping;
  const bool read_only = mapping.mode() == MapMode::kRead;
  if ((flags & PyBUF_WRITABLE) != 0 && read_only) {
    Raise(PyExc_BufferError,
          "the tensor is read-only; write to its writable(), or open it as writable");
  }
  const Py_ssize_t item_size = BitsOf(mapping.dtype()) / 8;
  view = {.buf = mapping.data(),
          .obj = nullptr,
          .len = std::accumulate(mapping.shape().begin(), mapping.shape().end(), item_size,
                                 std::multiplies<>()),
          .itemsize = item_size,
          .readonly = read_only,
          .ndim = static_cast<int>(mapping.shape().size()),
          .format = (flags & PyBUF_FORMAT) != 0 ? const_cast<char*>(exported.format) : nullptr,
          .shape = exported.shape.data(),
          .strides = exported.strides.data(),
          .suboffsets = nullptr,
          .internal = nullptr};
  const std::optional<char> order = AssumedOrder(flags);
  if (order && PyBuffer_IsContiguous(&view, *order) == 0) {
    Raise(PyExc_BufferError, "the tensor is not contiguous; use numpy.asarray(), or a clone()");
  }
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view.strides = nullptr;
  if ((flags & PyBUF_ND) == 0) {
    view.ndim = 1;
    view.shape = nullptr;
  }
  view.obj = nb::handle(owner).inc_ref().ptr();
}

nb::object Export(const Tensor& tensor, bool copy_on_write) {
  const char* const format = StructFormat(tensor.dtype());
  if (tensor.is_tiled())
    Raise(PyExc_BufferError, "strides cannot describe a tiled tensor; use raw() for its bytes");
  TensorMapping mapping = copy_on_write
                              ? Blocking([&] { return tensor.MapCopyOnWrite(); })
                              : Mapped(tensor, [&] { return tensor.Map(ModeOf(tensor)); });
  if (!copy_on_write) OrRaise(mapping.KeepForArray());
  BufferExport* const exported = PyObject_New(BufferExport, BufferExport::type);
  if (exported == nullptr) throw nb::python_error();
  std::construct_at(&exported->mapping, std::move(mapping));
  exported->format = format;
  std::ranges::copy(tensor.shape(), exported->shape.begin());
  std::ranges::copy(tensor.strides(), exported->strides.begin());
  return nb::steal(&exported->head);
}

void DescribeHandle(PyObject* self, Py_buffer& view, int flags) {
  const Tensor tensor = ArraySource(self);
  const nb::object owner = Export(tensor, InsistsOnWriting(self, flags) && !tensor.writable());
  Describe(owner.ptr(), view, flags);
  KeepForNdarray(self, flags, view);
}

template <void (*kDescribe)(PyObject*, Py_buffer&, int)>
int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    kDescribe(self, *view, flags);
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  Py_CLEAR(view->obj);
  return -1;
}

}  // namespace

DenseArray::DenseArray(nb::handle array) {
  if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) return;
  PyErr_Clear();
  view_ = {};
}

Layout DenseArray::layout() const {
  if (view_.len == 0) return {};
  const auto* const known = std::ranges::find(kFormats, std::string_view(view_.format),
                                              &std::pair<DType, const char*>::second);
  if (known == std::end(kFormats) || std::cmp_greater(view_.ndim, kMaxRank)) return {};
  const absl::Span<const Py_ssize_t> shape(view_.shape, view_.ndim);
  static Layout& last = *new Layout;  // The GIL guards it.
  if (last.empty() || last.tensors()[0].dtype != known->first ||
      !std::ranges::equal(last.tensors()[0].shape, shape))
    last =
        Layout::Create(LayoutOf({known->first, {shape.begin(), shape.end()}})).value_or(Layout());
  return last;
}

bool DenseArray::CopyTo(const Loan& loan) const {
  const absl::StatusOr<absl::Span<std::byte>> bytes = loan.bytes();
  if (bytes.ok()) std::memcpy(bytes->data(), view_.buf, size());
  return bytes.ok();
}

bool IsOneArray(const TensorSet& set) {
  const std::optional<ImageTag>& image = set.layout().image();
  return (image ? PlaneCount(image->format) : set.size()) == 1;
}

Tensor ArraySource(nb::handle self) {
  static const nb::handle tensor_type = nb::type<PyTensor>();
  if (self.type().is(tensor_type)) return nb::inst_ptr<PyTensor>(self)->get();
  const TensorSet& set = nb::inst_ptr<PySet>(self)->get();
  if (IsOneArray(set)) return OrRaise(set.tensor());
  Raise(PyExc_TypeError,
        absl::StrCat("this is ", set.size(), " tensors, not one array; pick one by position or by ",
                     "name from ", nb::repr(self.attr("names")).c_str(),
                     set.layout().image() ? ", or call to_rgb() or to_bgr()" : ""));
}

const PyType_Slot kBufferProtocol[] = {
    {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer<DescribeHandle>)}, {}};

void PrepareBuffers() {
  PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer<Describe>)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(BufferExport::Deallocate)},
                         {}};
  PyType_Spec spec = {"tensorbroker._native._Export", sizeof(BufferExport), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  BufferExport::type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (BufferExport::type == nullptr) throw nb::python_error();
}

nb::memoryview ToMemoryView(Mapping mapping) {
  static std::byte nothing;  // An empty mapping may have no address.
  OrRaise(mapping.KeepForArray());
  ExternalMemory memory = {.data = mapping.size() != 0 ? mapping.data() : &nothing,
                           .size = mapping.size(),
                           .read_only = mapping.mode() == MapMode::kRead};
  memory.holder = std::make_shared<Mapping>(std::move(mapping));
  const Tensor bytes =
      OrRaise(Tensor::Wrap({DType::kUint8, {static_cast<int64_t>(memory.size)}}, memory));
  return nb::memoryview(nb::handle(Export(bytes, /*copy_on_write=*/false)));
}

nb::object ToWritableNumpy(const nb::object& self) {
  const Tensor tensor = ArraySource(self);
  return ToNumpy(Export(tensor, !tensor.writable()), nb::none(), nb::none());
}

// NumPy hides why a buffer was refused and calls __array__ next, which lets the reason through.
nb::object ToNumpy(const nb::object& self, const nb::object& dtype, const nb::object& copy) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::memoryview view{nb::handle(self)};
  if (copy.is_none()) return numpy.attr("asarray")(view, dtype);
  return numpy.attr("array")(view, dtype, nb::arg("copy") = copy);
}

}  // namespace tensorbroker::python

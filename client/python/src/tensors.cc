// Tensor, TensorSet, Frame and Loan.

#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

using py::literals::operator""_a;

py::tuple ToTuple(absl::Span<const int64_t> numbers) {
  return py::cast(std::vector<int64_t>(numbers.begin(), numbers.end()));
}

// Counts from the end if it is negative.
int64_t ToIndex(py::handle key, int64_t extent) {
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (index < -extent || index >= extent) {
    Raise(PyExc_IndexError, absl::StrCat("index ", index, " is outside a length of ", extent));
  }
  return index < 0 ? index + extent : index;
}

Tensor SliceAxis(const Tensor& tensor, size_t axis, const py::slice& slice) {
  Py_ssize_t start = 0, stop = 0, step = 0, length = 0;
  if (!slice.compute(static_cast<Py_ssize_t>(tensor.shape()[axis]), &start, &stop, &step,
                     &length)) {
    throw py::error_already_set();
  }
  if (step < 0) Raise(PyExc_ValueError, "a tensor cannot step backwards; slice its NumPy array");
  return OrRaise(tensor.Slice(axis, start, std::max(start, stop), step));
}

PyTensor Subscript(const PyTensor& self, const py::object& key) {
  const py::tuple keys =
      py::isinstance<py::tuple>(key) ? py::tuple(key) : py::tuple(py::make_tuple(key));
  Tensor view = self.get();
  if (keys.size() > view.rank()) {
    Raise(PyExc_IndexError, absl::StrCat(keys.size(), " indices for a rank of ", view.rank()));
  }
  size_t axis = 0;
  for (const py::handle part : keys) {
    if (py::isinstance<py::slice>(part)) {
      view = SliceAxis(view, axis++, py::reinterpret_borrow<py::slice>(part));
    } else {
      view = OrRaise(view.Select(axis, ToIndex(part, view.shape()[axis])));
    }
  }
  return {std::move(view), self.home};
}

PyTensor Member(const PySet& self, const py::object& key) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): __index__ may close `self`.
  const TensorSet set = self.get();
  if (py::isinstance<py::str>(key))
    return {OrRaise(set.tensor(key.cast<std::string>())), self.home};
  return {OrRaise(set.tensor(ToIndex(key, static_cast<int64_t>(set.size())))), self.home};
}

py::list Names(const PySet& self) {
  py::list names;
  for (const TensorSpec& spec : self.get().layout().tensors()) names.append(spec.name);
  return names;
}

// `map` opens the bytes in the mode that it is given. The view keeps them open.
template <typename T, typename Map>
py::memoryview RawBytes(const Handle<T>& self, Map map) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a thread may close `self`.
  const T source = self.get();
  const auto mapping = std::make_shared<Mapping>(Blocking(
      [&] { return map(source, source.writable() ? MapMode::kReadWrite : MapMode::kRead); }));
  if (mapping->size() == 0) return {py::bytes()};
  Tensor bytes = OrRaise(
      Tensor::Wrap({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(mapping->size())}},
                   {.data = mapping->data(),
                    .size = mapping->size(),
                    .holder = mapping,
                    .read_only = !source.writable()}));
  return {py::cast(PyTensor{std::move(bytes), py::none()})};
}

template <typename Self>
py::class_<Self> BindHandle(py::module_& module, const char* name, const char* doc) {
  py::class_<Self> type(module, name, doc, py::custom_type_setup(AddBufferProtocol));
  type.def_property_readonly("layout",
                             [](const Self& self) -> Layout { return self.get().layout(); })
      .def_property_readonly("writable", [](const Self& self) { return self.get().writable(); })
      .def_property_readonly("generation", [](const Self& self) { return self.get().generation(); })
      .def_property_readonly("memory", [](const Self& self) { return self.get().memory(); })
      .def_property_readonly("closed", [](const Self& self) { return !self.value; })
      .def_property_readonly("_home", [](const Self& self) { return self.home; })
      .def("clone",
           [](const Self& self) {
             return Self{Handle<decltype(self.value)>{
                 Blocking([value = self.get()] { return value.Clone(); }), self.home}};
           })
      .def("clear",
           [](const Self& self) { Blocking([value = self.get()] { return value.Clear(); }); })
      .def(
          "copy_from",
          [](const Self& self, const Self& source) {
            Blocking([to = self.get(), from = source.get()] { return to.CopyFrom(from); });
          },
          "source"_a)
      .def(
          "share",
          [](const Self& self, bool writable, double lifetime) {
            return Blocking([&, value = self.get()] {
              return value.Share(writable ? Access::kReadWrite : Access::kRead,
                                 absl::Seconds(lifetime));
            });
          },
          py::kw_only(), "writable"_a = false, "lifetime"_a = 60.0)
      .def(
          "bind",
          [](const Self& self, const std::string& to, const py::object& permissions) {
            const Permissions granted = ToPermissions(permissions);
            return Blocking([&, value = self.get()] { return value.Bind(to, granted); });
          },
          "name"_a, py::kw_only(), "permissions"_a = py::none())
      .def("close", [](Self& self) { self.value = {}; })
      .def("__enter__", [](const py::object& self) { return self; })
      .def("__exit__", [](const py::object& self, const py::args&) { self.attr("close")(); })
      .def("__repr__",
           [](const py::object& self) {
             const auto& value = self.cast<const Self&>().value;
             return py::str("<{} {}>").format(py::type::handle_of(self).attr("__name__"),
                                              value ? value.layout().ToString() : "(closed)");
           })
      .def("__reduce_ex__",
           [](const Self&, int) {
             Raise(PyExc_TypeError,
                   "a handle can be pickled only by multiprocessing; use share() for a "
                   "ticket, clone() for a copy, or numpy.asarray() for the values");
           })
      .def("__array__", &ToNumpy, "dtype"_a = py::none(), "copy"_a = py::none())
      .def("__dlpack__", &ToDlpack, py::kw_only(), "stream"_a = py::none(),
           "max_version"_a = py::none(), "dl_device"_a = py::none(), "copy"_a = py::none())
      .def("__dlpack_device__", &DlpackDevice);
  return type;
}

void BindTensor(py::module_& module) {
  BindHandle<PyTensor>(module, "Tensor", "One tensor, or a view of one.")
      .def_property_readonly("shape",
                             [](const PyTensor& self) { return ToTuple(self.get().shape()); })
      .def_property_readonly("strides",
                             [](const PyTensor& self) { return ToTuple(self.get().strides()); })
      .def_property_readonly("dtype",
                             [](const PyTensor& self) { return DTypeName(self.get().dtype()); })
      .def_property_readonly("name", [](const PyTensor& self) { return self.get().name(); })
      .def_property_readonly("nbytes", [](const PyTensor& self) { return self.get().byte_size(); })
      .def_property_readonly("spec",
                             [](const PyTensor& self) { return FromSpec(self.get().spec()); })
      .def("__getitem__", &Subscript)
      .def(
          "transpose",
          [](const PyTensor& self, const std::vector<size_t>& order) {
            return PyTensor{OrRaise(self.get().Transpose(order)), self.home};
          },
          "order"_a)
      .def("dequantize",
           [](const PyTensor& self) {
             return PyTensor{Blocking([value = self.get()] { return value.Dequantize(); }),
                             py::none()};
           })
      .def("raw", [](const PyTensor& self) {
        return RawBytes(self, [](const Tensor& tensor, MapMode mode) { return tensor.Map(mode); });
      });
}

void BindSet(py::module_& module) {
  BindHandle<PySet>(module, "TensorSet", "Tensors that travel as one.")
      .def_property_readonly("names", &Names)
      .def("__len__", [](const PySet& self) { return self.get().size(); })
      .def("__getitem__", &Member)
      .def("__iter__",
           [](const py::object& self) {
             return py::reinterpret_steal<py::object>(PySeqIter_New(self.ptr()));
           })
      .def("__contains__",
           [](const PySet& self, const std::string& name) { return self.get().tensor(name).ok(); })
      .def(
          "output",
          [](const PySet& self, int32_t slot) {
            return PyTensor{OrRaise(self.get().output(slot)), self.home};
          },
          "slot"_a)
      .def(
          "segment",
          [](const PySet& self, const std::string& name) {
            return RawBytes(self, [&](const TensorSet& set, MapMode mode) {
              return set.MapSegment(name, mode);
            });
          },
          "name"_a);
}

py::object FromFrameId(FrameId id) {
  if (id == FrameId{}) return py::none();
  return py::module_::import("tensorbroker._types").attr("FrameId")(id.stream, id.sequence);
}

void SetLoanLayout(PyLoan& self, const Layout& layout) {
  self.get();
  self.value = {};
  const absl::Status status = self.loan->SetLayout(layout);
  self.value = *self.loan;
  OrRaise(status);
}

void BindStreamSets(py::module_& module) {
  py::class_<PyFrame, PySet>(module, "Frame", "One published frame of a stream. It is read-only.",
                             py::custom_type_setup(AddBufferProtocol))
      .def_property_readonly("sequence", [](const PyFrame& self) { return self.id.sequence; })
      .def_property_readonly("id", [](const PyFrame& self) { return FromFrameId(self.id); })
      .def_property_readonly("source", [](const PyFrame& self) { return FromFrameId(self.source); })
      .def_readonly("stream_name", &PyFrame::stream_name)
      .def_readonly("timestamp_ns", &PyFrame::timestamp_ns)
      .def_readonly("user_data", &PyFrame::user_data);
  py::class_<PyLoan, PySet>(module, "Loan", "A slot to write one frame in.",
                            py::custom_type_setup(AddBufferProtocol))
      .def("set_layout", &SetLoanLayout, "layout"_a)
      .def("close", [](PyLoan& self) {
        self.value = {};
        self.loan.reset();
      });
}

}  // namespace

void BindTensors(py::module_& module) {
  BindTensor(module);
  BindSet(module);
  BindStreamSets(module);
}

}  // namespace tensorbroker::python

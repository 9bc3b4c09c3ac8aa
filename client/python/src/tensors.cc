// Tensor, TensorSet, Frame and Loan.

#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/python/src/arguments.h"

namespace tensorbroker::python {
namespace {

nb::tuple ToTuple(absl::Span<const int64_t> numbers) {
  return nb::tuple(nb::cast(std::vector<int64_t>(numbers.begin(), numbers.end())));
}

// Counts from the end if it is negative.
int64_t ToIndex(nb::handle key, int64_t extent) {
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (index < -extent || index >= extent) {
    Raise(PyExc_IndexError, absl::StrCat("index ", index, " is outside a length of ", extent));
  }
  return index < 0 ? index + extent : index;
}

Tensor SliceAxis(const Tensor& tensor, size_t axis, const nb::slice& slice) {
  const auto [start, stop, step, length] = slice.compute(tensor.shape()[axis]);
  if (step < 0) Raise(PyExc_ValueError, "a tensor cannot step backwards; slice its NumPy array");
  return OrRaise(tensor.Slice(axis, start, std::max(start, stop), step));
}

PyTensor Subscript(const PyTensor& self, const nb::object& key) {
  const nb::tuple keys =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  Tensor view = self.get();
  if (keys.size() > view.rank()) {
    Raise(PyExc_IndexError, absl::StrCat(keys.size(), " indices for a rank of ", view.rank()));
  }
  size_t axis = 0;
  for (const nb::handle part : keys) {
    if (nb::isinstance<nb::slice>(part)) {
      view = SliceAxis(view, axis++, nb::borrow<nb::slice>(part));
    } else {
      view = OrRaise(view.Select(axis, ToIndex(part, view.shape()[axis])));
    }
  }
  return {std::move(view), self.home};
}

PyTensor Member(const PySet& self, const nb::object& key) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): __index__ may close `self`.
  const TensorSet set = self.get();
  if (nb::isinstance<nb::str>(key))
    return {OrRaise(set.tensor(Argument<std::string>(key, "a name"))), self.home};
  return {OrRaise(set.tensor(ToIndex(key, static_cast<int64_t>(set.size())))), self.home};
}

nb::list Names(const PySet& self) {
  nb::list names;
  for (const TensorSpec& spec : self.get().layout().tensors()) names.append(spec.name);
  return names;
}

nb::dict ToDict(const PySet& self) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a finaliser may close `self`.
  const TensorSet set = self.get();
  nb::dict tensors;
  for (size_t position = 0; position < set.size(); ++position)
    tensors[nb::cast(set.layout().NameOf(position))] =
        PyTensor{OrRaise(set.tensor(position)), self.home};
  return tensors;
}

// `map` opens the bytes in the mode that it is given. The view keeps them open.
template <typename T, typename Map>
nb::memoryview RawBytes(const Handle<T>& self, Map map) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a thread may close `self`.
  const T source = self.get();
  const auto mapping = std::make_shared<Mapping>(Blocking(
      [&] { return map(source, source.writable() ? MapMode::kReadWrite : MapMode::kRead); }));
  if (mapping->size() == 0) return nb::memoryview(nb::handle(nb::bytes("")));
  Tensor bytes = OrRaise(
      Tensor::Wrap({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(mapping->size())}},
                   {.data = mapping->data(),
                    .size = mapping->size(),
                    .holder = mapping,
                    .read_only = !source.writable()}));
  return nb::memoryview(nb::handle(nb::cast(PyTensor{std::move(bytes), nb::none()})));
}

template <typename Self>
nb::object Clone(const Self& self) {
  return ToPython(Blocking([value = self.get()] { return value.Clone(); }), self.home);
}

template <typename Self>
void Clear(const Self& self) {
  Blocking([value = self.get()] { return value.Clear(); });
}

template <typename Self>
void CopyFrom(const Self& self, const Self& source) {
  Blocking([to = self.get(), from = source.get()] { return to.CopyFrom(from); });
}

template <typename Self>
std::string Share(const Self& self, Flag writable, std::optional<double> lifetime) {
  FinishWrites(self.get());
  return Blocking([&, value = self.get()] {
    return value.Share(writable ? Access::kReadWrite : Access::kRead,
                       lifetime ? absl::Seconds(*lifetime) : absl::InfiniteDuration());
  });
}

template <typename Self>
uint64_t Bind(const Self& self, const std::string& name, const Permissions& permissions) {
  FinishWrites(self.get());
  return Blocking([&, value = self.get()] { return value.Bind(name, permissions); });
}

template <typename Self, typename... Base>
nb::class_<Self, Base...> HandleClass(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Self, Base...> type(module, name, doc, nb::type_slots(kBufferProtocol),
                                 nb::is_weak_referenceable());
  type.def("__init__", [name](nb::handle, const nb::args&, const nb::kwargs&) {
    Raise(PyExc_TypeError, absl::StrCat("a ", name,
                                        " comes from a Client or a stream; for a copy of "
                                        "an array, use client.clone()"));
  });
  return type;
}

template <typename Self>
nb::class_<Self> BindHandle(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Self> type = HandleClass<Self>(module, name, doc);
  type.def_prop_ro("layout", [](const Self& self) -> Layout { return self.get().layout(); })
      .def_prop_ro("writable", [](const Self& self) { return self.get().writable(); })
      .def_prop_ro("generation", [](const Self& self) { return self.get().generation(); })
      .def_prop_ro("memory", [](const Self& self) { return self.get().memory(); })
      .def_prop_ro("closed", [](const Self& self) { return !self.value; })
      .def_prop_ro("_home", [](const Self& self) { return self.home; })
      .def("__enter__", [](const nb::object& self) { return self; })
      .def("__exit__", [](const nb::object& self, const nb::args&) { self.attr("close")(); })
      .def("__repr__",
           [](const nb::object& self) {
             const auto& value = nb::cast<const Self&>(self).value;
             return nb::str("<{} {}>").format(self.type().attr("__name__"),
                                              value ? value.layout().ToString() : "(closed)");
           })
      .def("__reduce_ex__",
           [](const Self&, int) {
             Raise(PyExc_TypeError,
                   "a handle can be pickled only by multiprocessing; use share() for a "
                   "ticket, clone() for a copy, or numpy.asarray() for the values");
           })
      .def("__dlpack_device__", &DlpackDevice);
  DefPublic(type, "clone", &Clone<Self>);
  DefPublic(type, "clear", &Clear<Self>);
  DefPublic(type, "copy_from", &CopyFrom<Self>, "source"_a);
  DefPublic(type, "share", &Share<Self>, nb::kw_only(), "writable"_a = false, "lifetime"_a = 60.0);
  DefPublic(type, "bind", &Bind<Self>, "name"_a, nb::kw_only(), "permissions"_a = nb::none());
  DefPublic(type, "as_cuda", [](const Self& self) {
    const PyTensor tensor = {ArraySource(nb::cast(self)), self.home};
    return nb::module_::import_("tensorbroker._cuda").attr("CudaView")(tensor);
  });
  DefPublic(type, "close", [](Self& self) { self.value = {}; });
  DefPublic(type, "__array__", &ToNumpy, "dtype"_a = nb::none(), "copy"_a = nb::none());
  DefPublic(type, "__dlpack__", &ToDlpack, nb::kw_only(), "stream"_a = nb::none(),
            "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());
  return type;
}

PyTensor Transpose(const PyTensor& self, const std::vector<size_t>& order) {
  return {OrRaise(self.get().Transpose(order)), self.home};
}

PyTensor Dequantize(const PyTensor& self) {
  return {Blocking([value = self.get()] { return value.Dequantize(); }), nb::none()};
}

nb::memoryview Raw(const PyTensor& self) {
  return RawBytes(self, [](const Tensor& tensor, MapMode mode) { return tensor.Map(mode); });
}

void BindTensor(nb::module_& module) {
  auto type = BindHandle<PyTensor>(module, "Tensor", "One tensor, or a view of one.");
  type.def_prop_ro("shape", [](const PyTensor& self) { return ToTuple(self.get().shape()); })
      .def_prop_ro("strides", [](const PyTensor& self) { return ToTuple(self.get().strides()); })
      .def_prop_ro("dtype", [](const PyTensor& self) { return DTypeName(self.get().dtype()); })
      .def_prop_ro("name", [](const PyTensor& self) { return self.get().name(); })
      .def_prop_ro("nbytes", [](const PyTensor& self) { return self.get().byte_size(); })
      .def_prop_ro("spec", [](const PyTensor& self) { return FromSpec(self.get().spec()); });
  Def(type, "__getitem__", &Subscript, "key"_a);
  DefPublic(type, "transpose", &Transpose, "order"_a);
  DefPublic(type, "dequantize", &Dequantize);
  DefPublic(type, "raw", &Raw);
}

bool Contains(const PySet& self, const std::string& name) {
  return self.get().layout().Find(name).has_value();
}

PyTensor Output(const PySet& self, int32_t slot) {
  return {OrRaise(self.get().output(slot)), self.home};
}

nb::memoryview Segment(const PySet& self, const std::string& name) {
  return RawBytes(self,
                  [&](const TensorSet& set, MapMode mode) { return set.MapSegment(name, mode); });
}

nb::list Buffers(const PySet& self) {
  nb::list buffers;
  for (size_t index = 0; index < self.get().layout().spec().buffers.size(); ++index) {
    buffers.append(RawBytes(
        self, [index](const TensorSet& set, MapMode mode) { return set.MapBuffer(index, mode); }));
  }
  return buffers;
}

void HoldUntil(const PySet& self, nb::handle stream) {
  Blocking([set = self.get(), after = ToStream(stream)] { return ReleaseAfter(set, after); });
}

nb::object Crop(const PySet& self, nb::handle box) {
  const Rectangle rectangle =
      ToRectangle(nb::hasattr(box, "box") ? box.attr("box") : nb::borrow(box), "box");
  const absl::StatusOr<TensorSet> crop = self.get().Crop(rectangle);
  // That code would become StreamEndedError.
  if (absl::IsOutOfRange(crop.status())) Raise(absl::InvalidArgumentError(crop.status().message()));
  return ToPython(OrRaise(crop), self.home);
}

nb::list Parts(const PySet& self) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a finaliser may close `self`.
  const TensorSet set = self.get();
  nb::list parts;
  while (parts.size() < set.layout().parts().size())
    parts.append(ToPython(OrRaise(set.part(parts.size())), self.home));
  return parts;
}

void BindSet(nb::module_& module) {
  auto type = BindHandle<PySet>(module, "TensorSet", "Tensors that travel as one.");
  type.def_prop_ro("names", &Names)
      .def_prop_ro("parts", &Parts)
      .def("__len__", [](const PySet& self) { return self.get().size(); })
      .def("__iter__",
           [](const nb::object& self) { return nb::steal<nb::object>(PySeqIter_New(self.ptr())); });
  Def(type, "__getitem__", &Member, "key"_a);
  Def(type, "__contains__", &Contains, "name"_a);
  DefPublic(type, "to_dict", &ToDict);
  DefPublic(type, "keys", &Names);
  DefPublic(type, "release_after", &HoldUntil, "stream"_a.none());
  DefPublic(type, "buffers", &Buffers);
  DefPublic(type, "crop", &Crop, "box"_a);
  DefPublic(type, "output", &Output, "slot"_a);
  DefPublic(type, "segment", &Segment, "name"_a);
}

nb::object FromFrameId(FrameId id) {
  if (id == FrameId{}) return nb::none();
  return DataClass("FrameId")(id.stream, id.sequence);
}

nb::list SourcesOf(const PyFrame& self) {
  nb::list sources;
  for (const FrameId id : self.sources) sources.append(FromFrameId(id));
  return sources;
}

void SetLoanLayout(PyLoan& self, const Layout& layout) {
  self.get();
  self.value = {};
  const absl::Status status = self.loan->SetLayout(layout);
  self.value = *self.loan;
  OrRaise(status);
}

void SetLoanMetadata(PyLoan& self, nb::handle metadata) {
  const FrameMetadata converted = ToMetadata(metadata);
  self.get();
  OrRaise(self.loan->SetMetadata(converted));
}

void BindStreamSets(nb::module_& module) {
  HandleClass<PyFrame, PySet>(module, "Frame", "One published frame of a stream. It is read-only.")
      .def_prop_ro("sequence", [](const PyFrame& self) { return self.id.sequence; })
      .def_prop_ro("id", [](const PyFrame& self) { return FromFrameId(self.id); })
      .def_prop_ro("source",
                   [](const PyFrame& self) {
                     return FromFrameId(self.sources.empty() ? FrameId() : self.sources.front());
                   })
      .def_prop_ro("sources", &SourcesOf)
      .def_ro("stream_name", &PyFrame::stream_name)
      .def_ro("timestamp_ns", &PyFrame::timestamp_ns)
      .def_ro("user_data", &PyFrame::user_data)
      .def_prop_ro("metadata",
                   [](const PyFrame& self) { return FromMetadata(OrRaise(self.metadata)); });
  auto loan = HandleClass<PyLoan, PySet>(module, "Loan", "A slot to write one frame in.");
  DefPublic(loan, "set_layout", &SetLoanLayout, "layout"_a);
  DefPublic(loan, "set_metadata", &SetLoanMetadata, "metadata"_a);
  DefPublic(loan, "close", [](PyLoan& self) {
    self.value = {};
    self.loan.reset();
  });
}

}  // namespace

void BindTensors(nb::module_& module) {
  BindTensor(module);
  BindSet(module);
  BindStreamSets(module);
}

}  // namespace tensorbroker::python

// Tensor, TensorSet, Frame and Loan.

#include <vector>

#include "absl/strings/str_cat.h"
#include "client/python/src/arguments.h"
#include "tensorbroker/colour.h"

namespace tensorbroker::python {
namespace {

nb::tuple ToTuple(absl::Span<const int64_t> numbers) {
  return nb::tuple(nb::cast(std::vector<int64_t>(numbers.begin(), numbers.end())));
}

// A name or a position picks a tensor of a set. Any other key is an index into its only array.
bool PicksATensor(nb::handle key) { return nb::isinstance<nb::str>(key) || IsPosition(key); }

nb::object Member(const nb::object& self, const nb::object& key) {
  if (!PicksATensor(key)) return ToNumpy(self, nb::none(), nb::none())[key];
  const PySet& handle = nb::cast<const PySet&>(self);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): __index__ may close `self`.
  const TensorSet set = handle.get();
  return ToPython(OrRaise(nb::isinstance<nb::str>(key)
                              ? set.tensor(Argument<std::string>(key, "a name"))
                              : set.tensor(ToIndex(key, static_cast<int64_t>(set.size())))),
                  handle.home);
}

void Assign(const nb::object& self, const nb::object& key, const nb::object& value) {
  if (!nb::isinstance<PySet>(self) || !PicksATensor(key)) {
    ToNumpy(self, nb::none(), nb::none())[key] = value;
  } else if (IsPosition(key) && IsOneArray(nb::cast<const PySet&>(self).get())) {
    Raise(PyExc_TypeError,
          "a lone number picks a tensor; use [n, ...] for a row, or [...] for all");
  } else {
    Assign(Member(self, key), nb::ellipsis(), value);
  }
}

// With a number, each element is compared, as in NumPy. Handles are equal only to themselves.
template <int kComparison>
nb::object Compare(const nb::object& self, const nb::object& other) {
  if (!nb::isinstance(other, nb::module_::import_("numbers").attr("Number")))
    return nb::not_implemented();
  const nb::object array = ToNumpy(self, nb::none(), nb::none());
  PyObject* const result = PyObject_RichCompare(array.ptr(), other.ptr(), kComparison);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// As ArraySource, for a property, which hasattr may be asking about.
Tensor ArrayFor(const nb::object& self, const char* property) {
  if (nb::isinstance<PySet>(self) && !IsOneArray(nb::cast<const PySet&>(self).get())) {
    Raise(PyExc_AttributeError, absl::StrCat("each of its tensors has a ", property, "; they are ",
                                             nb::repr(self.attr("names")).c_str()));
  }
  return ArraySource(self);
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
  return ToMemoryView(Mapped(source, [&] { return map(source, ModeOf(source)); }));
}

TensorSet SetOf(const Tensor& tensor) { return tensor.set(); }
TensorSet SetOf(const TensorSet& set) { return set; }

// Runs a call that writes `target`. For a small one it keeps the GIL, so that no other thread can
// make an array of a loan meanwhile; see Mapping::KeepForArray.
template <typename T, typename Call>
void Write(const T& target, const Call& call) {
  constexpr uint64_t kSmallBytes = 64 << 10;
  SetOf(target).layout().total_bytes() <= kSmallBytes ? Mapped(target, call) : Blocking(call);
}

template <typename Self>
nb::object Clone(const Self& self) {
  return ToPython(Blocking([value = self.get()] { return value.Clone(); }), self.home);
}

template <typename Self>
void Clear(const Self& self) {
  Write(self.get(), [value = self.get()] { return value.Clear(); });
}

template <typename Self>
void CopyFrom(const Self& self, const Self& source) {
  Write(self.get(), [to = self.get(), from = source.get()] { return to.CopyFrom(from); });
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
nb::class_<Self, Base...> HandleClass(nb::module_& module, const char* name) {
  nb::class_<Self, Base...> type(module, name, nb::type_slots(kBufferProtocol),
                                 nb::is_weak_referenceable());
  type.def("__init__", [name](nb::handle, const nb::args&, const nb::kwargs&) {
    Raise(PyExc_TypeError, absl::StrCat("a ", name,
                                        " comes from a Client or a stream; for a copy of "
                                        "an array, use client.clone()"));
  });
  return type;
}

template <typename Self>
nb::class_<Self> BindHandle(nb::module_& module, const char* name) {
  nb::class_<Self> type = HandleClass<Self>(module, name);
  type.def_prop_ro("layout", [](const Self& self) -> Layout { return self.get().layout(); });
  type.def_prop_ro("readonly", [](const Self& self) { return !self.get().writable(); });
  type.def_prop_ro("generation", [](const Self& self) { return self.get().generation(); });
  type.def_prop_ro("memory", [](const Self& self) { return self.get().memory(); });
  type.def_prop_ro("closed", [](const Self& self) { return !self.value; });
  type.def_prop_ro("shape",
                   [](const nb::object& self) { return ToTuple(ArrayFor(self, "shape").shape()); });
  type.def_prop_ro("ndim", [](const nb::object& self) { return ArrayFor(self, "rank").rank(); });
  type.def_prop_ro("dtype", [](const nb::object& self) {
    return DataClass("dtype_named")(DTypeName(ArrayFor(self, "dtype").dtype()));
  });
  type.def_prop_ro("_home", [](const Self& self) { return self.home; })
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
      .def("__eq__", &Compare<Py_EQ>, "other"_a.none())
      .def("__ne__", &Compare<Py_NE>, "other"_a.none())
      .def("__dlpack_device__", &DlpackDevice);
  Def(type, "__setitem__", &Assign, "key"_a.none(), "value"_a.none());
  DefPublic(type, "writable", &ToWritableNumpy);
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
  auto type = BindHandle<PyTensor>(module, "Tensor");
  type.def_prop_ro("strides", [](const PyTensor& self) { return ToTuple(self.get().strides()); });
  type.def_prop_ro("name", [](const PyTensor& self) { return self.get().name(); });
  type.def_prop_ro("nbytes", [](const PyTensor& self) { return self.get().byte_size(); });
  type.def_prop_ro("spec", [](const PyTensor& self) { return FromSpec(self.get().spec()); });
  Def(type, "__getitem__", &Subscript, "key"_a.none());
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

template <PixelFormat kOrder>
nb::object Converted(const PySet& self) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a thread may close `self`.
  const TensorSet picture = self.get();
  const ImageTag image = picture.layout().image().value_or(ImageTag());
  const nb::object pixels = nb::module_::import_("numpy").attr("empty")(
      nb::make_tuple(image.height, image.width, 3), "uint8");
  const Tensor target = FromDlpack(pixels.attr("__dlpack__")()).value;
  Blocking([&] { return ConvertColour(picture, kOrder, target); });
  return pixels;
}

void BindSet(nb::module_& module) {
  auto type = BindHandle<PySet>(module, "TensorSet");
  type.def_prop_ro("names", &Names);
  type.def_prop_ro("parts", &Parts);
  type.def("__len__", [](const PySet& self) { return self.get().size(); })
      .def("__iter__",
           [](const nb::object& self) { return nb::steal<nb::object>(PySeqIter_New(self.ptr())); });
  Def(type, "__getitem__", &Member, "key"_a.none());
  Def(type, "__contains__", &Contains, "name"_a);
  DefPublic(type, "to_dict", &ToDict);
  DefPublic(type, "keys", &Names);
  DefPublic(type, "release_after", &HoldUntil, "stream"_a.none());
  DefPublic(type, "buffers", &Buffers);
  DefPublic(type, "crop", &Crop, "box"_a);
  DefPublic(type, "to_rgb", &Converted<PixelFormat::kRgb>);
  DefPublic(type, "to_bgr", &Converted<PixelFormat::kBgr>);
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
  auto frame = HandleClass<PyFrame, PySet>(module, "Frame");
  frame.def_prop_ro("sequence", [](const PyFrame& self) { return self.id.sequence; });
  frame.def_prop_ro("id", [](const PyFrame& self) { return FromFrameId(self.id); });
  frame.def_prop_ro("source", [](const PyFrame& self) {
    return FromFrameId(self.sources.empty() ? FrameId() : self.sources.front());
  });
  frame.def_prop_ro("sources", &SourcesOf);
  frame.def_prop_ro("stream_name", [](const PyFrame& self) { return self.stream_name; });
  frame.def_prop_ro("timestamp_ns", [](const PyFrame& self) { return self.timestamp_ns; });
  frame.def_prop_ro("user_data", [](const PyFrame& self) { return self.user_data; });
  frame.def_prop_ro("metadata",
                    [](const PyFrame& self) { return FromMetadata(OrRaise(self.metadata)); });
  auto loan = HandleClass<PyLoan, PySet>(module, "Loan");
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

// NumPy's basic indexing.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

// Whether a Tensor can be the view that this part of an index asks for.
bool KeepsATensor(nb::handle part) {
  if (part.is(nb::ellipsis())) return true;
  if (nb::isinstance<nb::slice>(part)) return nb::borrow<nb::slice>(part).compute(0).get<2>() > 0;
  return IsPosition(part);
}

Tensor SliceAxis(const Tensor& tensor, size_t axis, const nb::slice& slice) {
  const auto [start, stop, step, length] = slice.compute(tensor.shape()[axis]);
  return OrRaise(tensor.Slice(axis, start, std::max(start, stop), step));
}

Tensor ViewOf(Tensor view, const nb::tuple& parts, size_t skipped) {
  size_t axis = 0;
  for (const nb::handle part : parts) {
    if (part.is(nb::ellipsis())) {
      axis += skipped;
    } else if (nb::isinstance<nb::slice>(part)) {
      view = SliceAxis(view, axis++, nb::borrow<nb::slice>(part));
    } else {
      view = OrRaise(view.Select(axis, ToIndex(part, view.shape()[axis])));
    }
  }
  return view;
}

}  // namespace

bool IsPosition(nb::handle key) {
  return PyIndex_Check(key.ptr()) != 0 && !nb::isinstance<nb::bool_>(key) &&
         PySequence_Check(key.ptr()) == 0;
}

int64_t ToIndex(nb::handle key, int64_t extent) {
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (index < -extent || index >= extent) {
    Raise(PyExc_IndexError, absl::StrCat("index ", index, " is outside a length of ", extent));
  }
  return index < 0 ? index + extent : index;
}

nb::object Subscript(const PyTensor& self, const nb::object& key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  const PyTensor whole = {self.get(), self.home};  // __index__ may close `self`.
  size_t ellipses = 0;
  bool is_view = true;
  for (const nb::handle part : parts) {
    is_view &= KeepsATensor(part);
    ellipses += part.is(nb::ellipsis()) ? 1 : 0;
  }
  if (!is_view || ellipses > 1) return ToNumpy(nb::cast(whole), nb::none(), nb::none())[key];
  const size_t indices = parts.size() - ellipses, rank = whole.value.rank();
  if (indices > rank)
    Raise(PyExc_IndexError, absl::StrCat(indices, " indices for a rank of ", rank));
  return ToPython(ViewOf(whole.value, parts, rank - indices), whole.home);
}

}  // namespace tensorbroker::python

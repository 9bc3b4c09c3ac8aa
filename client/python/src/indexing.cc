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
  return PyIndex_Check(part.ptr()) != 0 && !nb::isinstance<nb::bool_>(part) &&
         PySequence_Check(part.ptr()) == 0;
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

int64_t ToIndex(nb::handle key, int64_t extent) {
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (index < -extent || index >= extent) {
    Raise(PyExc_IndexError, absl::StrCat("index ", index, " is outside a length of ", extent));
  }
  return index < 0 ? index + extent : index;
}

nb::object Subscript(const nb::object& self, const nb::object& key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  const Tensor whole = ArraySource(self);
  size_t ellipses = 0, slices = 0;
  bool is_view = true;
  for (const nb::handle part : parts) {
    is_view &= KeepsATensor(part);
    ellipses += part.is(nb::ellipsis()) ? 1 : 0;
    slices += nb::isinstance<nb::slice>(part) ? 1 : 0;
  }
  const size_t indices = parts.size() - ellipses;
  // One element of a frame is a number. That of a Tensor is a view, which can be shared.
  const bool is_number =
      indices == whole.rank() && ellipses + slices == 0 && !nb::isinstance<PyTensor>(self);
  if (!is_view || is_number || ellipses > 1) return ToNumpy(self, nb::none(), nb::none())[key];
  if (indices > whole.rank())
    Raise(PyExc_IndexError, absl::StrCat(indices, " indices for a rank of ", whole.rank()));
  return ToPython(ViewOf(whole, parts, whole.rank() - indices),
                  nb::isinstance<PyTensor>(self) ? nb::cast<const PyTensor&>(self).home
                                                 : nb::cast<const PySet&>(self).home);
}

}  // namespace tensorbroker::python

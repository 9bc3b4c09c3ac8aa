// Arguments that take more than nanobind's own conversions do.

#ifndef TENSORBROKER_CLIENT_PYTHON_SRC_CASTERS_H_
#define TENSORBROKER_CLIENT_PYTHON_SRC_CASTERS_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

namespace tensorbroker::python {

// A bool, from None or from any number.
struct Flag {
  operator bool() const { return value; }  // NOLINT(google-explicit-constructor)

  bool value = false;
};

}  // namespace tensorbroker::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind names these.
template <>
struct type_caster<tensorbroker::python::Flag> {
  NB_TYPE_CASTER(tensorbroker::python::Flag, const_name("bool"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!source.is_none() && PyNumber_Check(source.ptr()) == 0) return false;
    const int truth = PyObject_IsTrue(source.ptr());
    if (truth < 0) PyErr_Clear();
    value.value = truth > 0;
    return truth >= 0;
  }
};

// From any number but a float, such as a Fraction.
template <typename T>
struct IntegerCaster {
  NB_TYPE_CASTER(T, const_name("int"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyFloat_Check(source.ptr()) || PyNumber_Check(source.ptr()) == 0) return false;
    const object whole = steal(PyNumber_Long(source.ptr()));
    using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    const Wide wide = !whole.is_valid() ? 0
                      : std::is_signed_v<T>
                          ? static_cast<Wide>(PyLong_AsLongLong(whole.ptr()))
                          : static_cast<Wide>(PyLong_AsUnsignedLongLong(whole.ptr()));
    value = static_cast<T>(wide);
    if (PyErr_Occurred() == nullptr) return std::in_range<T>(wide);
    PyErr_Clear();
    return false;
  }

  static handle from_cpp(T number, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return std::is_signed_v<T> ? PyLong_FromLongLong(number) : PyLong_FromUnsignedLongLong(number);
  }
};
template <>
struct type_caster<int32_t> : IntegerCaster<int32_t> {};
template <>
struct type_caster<uint32_t> : IntegerCaster<uint32_t> {};
template <>
struct type_caster<int64_t> : IntegerCaster<int64_t> {};
template <>
struct type_caster<uint64_t> : IntegerCaster<uint64_t> {};

// From str, bytes or bytearray, in place of <nanobind/stl/string.h>.
template <>
struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    PyObject* const object = source.ptr();
    if (PyBytes_Check(object)) {
      value.assign(PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
    } else if (PyByteArray_Check(object)) {
      value.assign(PyByteArray_AS_STRING(object), PyByteArray_GET_SIZE(object));
    } else if (Py_ssize_t size = 0; const char* text = PyUnicode_AsUTF8AndSize(object, &size)) {
      value.assign(text, size);
    } else {
      PyErr_Clear();
      return false;
    }
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_FromStringAndSize(text.data(), std::ssize(text));
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace nanobind::detail

#endif  // TENSORBROKER_CLIENT_PYTHON_SRC_CASTERS_H_

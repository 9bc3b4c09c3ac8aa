// Methods that say which argument is wrong, and what it should be. nanobind's own TypeError would
// only list the C++ signature.

#ifndef TENSORBROKER_CLIENT_PYTHON_SRC_ARGUMENTS_H_
#define TENSORBROKER_CLIENT_PYTHON_SRC_ARGUMENTS_H_

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/python/src/binding.h"

namespace tensorbroker::python {

using nb::literals::operator""_a;

// A parameter that accepts any Python object. It is an optional because nanobind passes None only
// to those.
using Any = std::optional<nb::handle>;

[[noreturn]] void RaiseBadArgument(const char* name, const std::string& wanted, nb::handle value);

// What a Python programmer would call T.
template <typename T>
std::string Wanted() {
  if constexpr (requires(T optional) { optional.has_value(); }) {
    return "None or " + Wanted<typename T::value_type>();
  } else if constexpr (std::is_same_v<T, Flag> || std::is_same_v<T, bool>) {
    return "True or False";
  } else if constexpr (std::is_integral_v<T>) {
    return absl::StrCat("an integer from ", std::numeric_limits<T>::min(), " to ",
                        std::numeric_limits<T>::max());
  } else if constexpr (std::is_floating_point_v<T>) {
    return "a number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "a str or bytes";
  } else if constexpr (requires(T pair) { pair.second; }) {
    return "a pair, each " + Wanted<typename T::first_type>();
  } else if constexpr (requires(T list) { list.front(); }) {
    return "a list, each item " + Wanted<typename T::value_type>();
  } else {
    return std::string("a ") + nb::str(nb::type<T>().attr("__name__")).c_str();
  }
}

// `given` as a parameter of the type `Parameter`.
template <typename Parameter>
decltype(auto) Argument(const Any& given, const char* name) {
  using T = std::remove_cvref_t<Parameter>;
  const nb::handle value = given.value_or(Py_None);
  if constexpr (std::is_base_of_v<nb::handle, T>) {
    return nb::borrow(value);
  } else if constexpr (std::is_same_v<T, Layout>) {
    return ToLayout(value);
  } else if constexpr (std::is_same_v<T, Permissions>) {
    return ToPermissions(value);
  } else if constexpr (nb::detail::is_base_caster_v<nb::detail::make_caster<T>>) {
    if (!nb::isinstance<T>(value)) RaiseBadArgument(name, Wanted<T>(), value);
    return *nb::inst_ptr<T>(value);
  } else {
    T converted{};
    if constexpr (requires { converted.has_value(); }) {
      if (value.is_none()) return converted;
    }
    if (!nb::try_cast(value, converted)) RaiseBadArgument(name, Wanted<T>(), value);
    return converted;
  }
}

template <typename Annotation>
concept NamesAnArgument = requires(Annotation annotation) { annotation.name_; };

template <typename Parameter>
struct Unconverted {
  using Type = Any;
};

// `function`, taking anything for each of its parameters.
template <typename Result, typename Self, typename... Parameters, size_t... kIndex>
auto Converting(Result (*function)(Self, Parameters...),
                const std::array<const char*, sizeof...(Parameters)>& names,
                std::index_sequence<kIndex...> /*indices*/) {
  return [=](Self self, typename Unconverted<Parameters>::Type... given) {
    return function(self, Argument<Parameters>(given, names[kIndex])...);
  };
}

// Binds `function`, whose arguments `extra` names as nanobind's def takes them.
template <typename Type, typename Result, typename Self, typename... Parameters, typename... Extra>
void Def(Type& type, const char* name, Result (*function)(Self, Parameters...),
         const Extra&... extra) {
  std::array<const char*, sizeof...(Parameters)> names = {};
  [[maybe_unused]] auto note = [&names, next = size_t{0}](const auto& annotation) mutable {
    if constexpr (NamesAnArgument<decltype(annotation)>) names[next++] = annotation.name_;
  };
  (note(extra), ...);
  type.def(name, Converting(function, names, std::index_sequence_for<Parameters...>()), extra...);
}

// As in Python's own signatures: "name", "*" or "lifetime=60.0".
template <typename Annotation>
std::string SignaturePart(const Annotation& annotation) {
  if constexpr (!NamesAnArgument<Annotation>) {
    return "*";
  } else if constexpr (requires { annotation.value; }) {
    return absl::StrCat(annotation.name_, "=", nb::repr(annotation.value).c_str());
  } else {
    return annotation.name_;
  }
}

// Raises a TypeError for arguments that are too many, too few or misnamed.
struct Miscall {
  void operator()(const nb::args& args, const nb::kwargs& kwargs) const;

  template <typename... Extra>
  static Miscall Of(nb::handle type, const char* name, const Extra&... extra) {
    const std::vector<std::string> parts = {SignaturePart(extra)...};
    return {absl::StrCat(nb::str(type.attr("__name__")).c_str(), ".", name, "(",
                         absl::StrJoin(parts, ", "), ")")};
  }

  std::string signature;
};

// As Def, for a method that programs call themselves.
template <typename Type, typename Function, typename... Extra>
void DefPublic(Type& type, const char* name, Function function, const Extra&... extra) {
  Def(type, name, +function, extra...);
  type.def(name, [miscall = Miscall::Of(type, name, extra...)](nb::handle, const nb::args& args,
                                                               const nb::kwargs& kwargs) {
    miscall(args, kwargs);
  });
}

}  // namespace tensorbroker::python

#endif  // TENSORBROKER_CLIENT_PYTHON_SRC_ARGUMENTS_H_

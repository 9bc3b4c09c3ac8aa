#include "client/python/src/arguments.h"

#include "absl/strings/str_cat.h"

namespace tensorbroker::python {
namespace {

nb::object ErrorsFunction(const char* name) {
  return nb::module_::import_("tensorbroker._errors").attr(name);
}

}  // namespace

void RaiseBadArgument(const char* name, const std::string& wanted, nb::handle value) {
  RaiseObject(ErrorsFunction("bad_argument")(name, wanted, value));
}

void Miscall::operator()(const nb::args& args, const nb::kwargs& kwargs) const {
  RaiseObject(ErrorsFunction("bad_call")(signature, args, kwargs));
}

}  // namespace tensorbroker::python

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

Help Help::Of(const std::string& path) {
  const nb::object found = nb::module_::import_("tensorbroker._help").attr("describe")(path);
  return {nb::cast<std::string>(found[0]), nb::cast<std::string>(found[1])};
}

Help Help::Of(nb::handle type, const char* member) {
  return Of(absl::StrCat(nb::str(type.attr("__name__")).c_str(), ".", member));
}

}  // namespace tensorbroker::python

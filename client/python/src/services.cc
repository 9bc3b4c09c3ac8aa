// The calls behind both ends of a service. Times are in seconds.

#include "client/python/src/binding.h"

namespace tensorbroker::python {

namespace {

using PyServer = Endpoint<Server>;
using PyRequest = Endpoint<Request>;
using PyCaller = Endpoint<Caller>;
using PyPendingReply = Endpoint<PendingReply>;

absl::StatusCode ErrorNamed(const std::string& name) {
  for (int number = 1; number <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++number) {
    const auto code = static_cast<absl::StatusCode>(number);
    if (absl::StatusCodeToString(code) == name) return code;
  }
  Raise(PyExc_ValueError, "code must be the name of an error, such as 'INVALID_ARGUMENT'");
}

void BindServer(nb::module_& module) {
  nb::class_<PyRequest>(module, "Request")
      .def("frame", [](const PyRequest& self) { return ToFrame(self.value.frame(), self.home); })
      .def("deadline_ns", [](const PyRequest& self) { return self.value.deadline_ns(); })
      .def("acquire",
           [](PyRequest& self, const Layout& layout) {
             return ToLoan(Blocking([&] { return self.value.Acquire(layout); }), self.home);
           })
      .def("reply",
           [](PyRequest& self, PyLoan& from, const std::string& user_data) {
             Spend(from, [&](Loan&& loan) { return self.value.Reply(std::move(loan), user_data); });
           })
      .def("fail", [](PyRequest& self, const std::string& code, const std::string& message) {
        OrRaise(self.value.Fail({ErrorNamed(code), message}));
      });
  nb::class_<PyServer>(module, "Server")
      .def("fd", [](PyServer& self) { return self.value.fd(); })
      .def("poll", [](PyServer& self) -> std::optional<PyRequest> {
        std::optional<Request> request =
            PollOnce([&] { return self.value.Receive(absl::ZeroDuration()); });
        if (!request) return std::nullopt;
        return PyRequest{*std::move(request), self.home};
      });
}

void BindCaller(nb::module_& module) {
  nb::class_<PyPendingReply>(module, "PendingReply")
      .def(
          "ready",
          [](const PyPendingReply& self) { return WithoutGil([&] { return self.value.ready(); }); })
      .def("wait",
           [](PyPendingReply& self, double timeout) {
             return WithoutGil([&] { return self.value.Wait(absl::Seconds(timeout)); });
           })
      .def("get", [](PyPendingReply& self) {
        return ToFrame(Blocking([&] { return self.value.Get(); }), self.home);
      });
  nb::class_<PyCaller>(module, "Caller")
      .def("fd", [](PyCaller& self) { return self.value.fd(); })
      .def("worker_count",
           [](PyCaller& self) { return WithoutGil([&] { return self.value.worker_count(); }); })
      .def("acquire",
           [](PyCaller& self, const Layout& layout, double timeout) {
             return ToLoan(
                 Blocking([&] { return self.value.Acquire(layout, absl::Seconds(timeout)); }),
                 self.home);
           })
      .def("send", [](PyCaller& self, PyLoan& from, double timeout, uint32_t retries,
                      const std::string& user_data) {
        const CallOptions options = {
            .timeout = absl::Seconds(timeout), .retries = retries, .user_data = user_data};
        return PyPendingReply{
            Spend(from, [&](Loan&& loan) { return self.value.Send(std::move(loan), options); }),
            self.home};
      });
}

}  // namespace

void BindServices(nb::module_& module, nb::class_<PyClient>& client) {
  BindServer(module);
  BindCaller(module);
  client
      .def("serve",
           [](const PyClient& self, const std::string& name, uint32_t max_outstanding,
              const std::optional<nb::object>& permissions, const MemoryKinds& memory) {
             const ServeOptions options = {.max_outstanding = max_outstanding,
                                           .permissions = ToPermissions(permissions),
                                           .memory = memory};
             return PyServer{Blocking([&] { return self.value.Serve(name, options); }), self.home};
           })
      .def("create_caller", [](const PyClient& self, const std::string& name,
                               const MemoryKinds& memory) {
        return PyCaller{Blocking([&] { return self.value.CreateCaller(name, {.memory = memory}); }),
                        self.home};
      });
}

}  // namespace tensorbroker::python

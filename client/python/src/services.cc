// The calls behind both ends of a service. Times are in seconds.

#include "client/python/src/arguments.h"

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

PyLoan AcquireReply(PyRequest& self, const Layout& layout) {
  return ToLoan(Blocking([&] { return self.value.Acquire(layout); }), self.home);
}

void Reply(PyRequest& self, PyLoan& from, const std::string& user_data) {
  FinishWrites(from.get());
  Spend(from, [&](Loan&& loan) { return self.value.Reply(std::move(loan), user_data); });
}

void Fail(PyRequest& self, const std::string& code, const std::string& message) {
  OrRaise(self.value.Fail({ErrorNamed(code), message}));
}

void BindServer(nb::module_& module) {
  nb::class_<PyRequest> type(module, "Request");
  type.def("frame", [](const PyRequest& self) { return ToFrame(self.value.frame(), self.home); })
      .def("deadline_ns", [](const PyRequest& self) { return self.value.deadline_ns(); });
  Def(type, "acquire", &AcquireReply, "layout"_a);
  Def(type, "reply", &Reply, "loan"_a, "user_data"_a);
  Def(type, "fail", &Fail, "code"_a, "message"_a);
  nb::class_<PyServer>(module, "Server")
      .def("fd", [](PyServer& self) { return WithoutGil([&] { return self.value.fd(); }); })
      .def(
          "receive",
          [](PyServer& self, double timeout,
             const Interrupter* interrupter) -> std::optional<PyRequest> {
            std::optional<Request> request = ReceiveOrNone(
                [&] { return self.value.Receive(absl::Seconds(timeout)); }, interrupter);
            if (!request) return std::nullopt;
            return PyRequest{*std::move(request), self.home};
          },
          "timeout"_a, "interrupter"_a.none());
}

PyLoan AcquireRequest(PyCaller& self, const Layout& layout, double timeout,
                      const Interrupter& interrupter) {
  return ToLoan(
      Blocking([&] { return self.value.Acquire(layout, absl::Seconds(timeout)); }, &interrupter),
      self.home);
}

PyPendingReply Send(PyCaller& self, PyLoan& from, double timeout, uint32_t retries,
                    const std::string& user_data) {
  const CallOptions options = {
      .timeout = absl::Seconds(timeout), .retries = retries, .user_data = user_data};
  FinishWrites(from.get());
  return {Spend(from, [&](Loan&& loan) { return self.value.Send(std::move(loan), options); }),
          self.home};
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
  nb::class_<PyCaller> type(module, "Caller");
  type.def("fd", [](PyCaller& self) { return WithoutGil([&] { return self.value.fd(); }); })
      .def("worker_count",
           [](PyCaller& self) { return WithoutGil([&] { return self.value.worker_count(); }); });
  Def(type, "acquire", &AcquireRequest, "layout"_a, "timeout"_a, "interrupter"_a);
  Def(type, "send", &Send, "request"_a, "timeout"_a, "retries"_a, "user_data"_a);
}

PyServer Serve(const PyClient& self, const std::string& name, uint32_t max_outstanding,
               const Permissions& permissions, const MemoryKinds& memory) {
  const ServeOptions options = {
      .max_outstanding = max_outstanding, .permissions = permissions, .memory = memory};
  return {Blocking([&] { return self.value.Serve(name, options); }), self.home};
}

PyCaller CreateCaller(const PyClient& self, const std::string& name, const MemoryKinds& memory) {
  return {Blocking([&] { return self.value.CreateCaller(name, {.memory = memory}); }), self.home};
}

}  // namespace

void BindServices(nb::module_& module, nb::class_<PyClient>& client) {
  BindServer(module);
  BindCaller(module);
  Def(client, "serve", &Serve, "name"_a, "max_outstanding"_a, "permissions"_a, "memory"_a);
  Def(client, "create_caller", &CreateCaller, "name"_a, "memory"_a);
}

}  // namespace tensorbroker::python

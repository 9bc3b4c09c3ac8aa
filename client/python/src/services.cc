// The calls behind both ends of a service. Times are in seconds.

#include "client/python/src/arguments.h"

namespace tensorbroker::python {

namespace {

using PyServer = Endpoint<Server>;
using PyRequest = Endpoint<Request>;
using PyCaller = Endpoint<Caller>;
using PyPendingReply = Endpoint<PendingReply>;

// Waking a process can take longer than all the Python of a small call, at both ends.
constexpr absl::Duration kSpin = absl::Microseconds(100);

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

// False if the array needs more than a plain copy.
bool ReplyDense(PyRequest& self, nb::handle array, const std::string& user_data) {
  const DenseArray dense(array);
  const Layout layout = dense.layout();
  return !layout.empty() && Blocking([&]() -> absl::StatusOr<bool> {
    absl::StatusOr<Loan> loan = self.value.Acquire(layout);
    if (!loan.ok()) return loan.status();
    if (!dense.CopyTo(*loan)) return false;
    const absl::Status sent = self.value.Reply(*std::move(loan), user_data);
    return sent.ok() ? absl::StatusOr<bool>(true) : sent;
  });
}

nb::object ReceiveRequests(PyServer& self, size_t most, double wait, double timeout,
                           const Interrupter* interrupter) {
  std::optional<std::vector<Request>> requests = ReceiveOrNone(
      [&] { return self.value.ReceiveBatch(most, absl::Seconds(wait), absl::Seconds(timeout)); },
      interrupter);
  if (!requests) return nb::none();
  nb::list batch;
  for (Request& request : *requests) batch.append(PyRequest{std::move(request), self.home});
  return batch;
}

void Fail(PyRequest& self, const std::string& code, const std::string& message) {
  OrRaise(self.value.Fail({ErrorNamed(code), message}));
}

void BindServer(nb::module_& module) {
  nb::class_<PyRequest> type(module, "Request");
  type.def("frame", [](const PyRequest& self) { return ToFrame(self.value.frame(), self.home); })
      .def("wanted", [](const PyRequest& self) { return self.value.wanted(); })
      .def("deadline_ns", [](const PyRequest& self) { return self.value.deadline_ns(); });
  Def(type, "acquire", &AcquireReply, "layout"_a);
  Def(type, "reply", &Reply, "loan"_a, "user_data"_a);
  Def(type, "reply_dense", &ReplyDense, "array"_a, "user_data"_a);
  Def(type, "fail", &Fail, "code"_a, "message"_a);
  nb::class_<PyServer>(module, "Server")
      .def("fd", [](PyServer& self) { return WithoutGil([&] { return self.value.fd(); }); })
      .def("receive_batch", &ReceiveRequests, "most"_a, "wait"_a, "timeout"_a,
           "interrupter"_a.none())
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

// This and the other calls that never wait keep the GIL.
std::optional<PyLoan> TryAcquireRequest(PyCaller& self, const Layout& layout) {
  std::optional<Loan> loan = OrRaise(self.value.TryAcquire(layout));
  return loan ? std::optional(ToLoan(*std::move(loan), self.home)) : std::nullopt;
}

PyPendingReply Send(PyCaller& self, PyLoan& from, double timeout, uint32_t retries,
                    const std::string& user_data) {
  const CallOptions options{absl::Seconds(timeout), retries, user_data};
  FinishWrites(from.get());
  return {OrRaise(TryToSpend(
              from, [&](Loan&& loan) { return self.value.Send(std::move(loan), options); })),
          self.home};
}

// None if it would have to wait, or if the array is large or needs more than a plain copy.
std::optional<PyPendingReply> TrySendDense(PyCaller& self, nb::handle array, double timeout,
                                           uint32_t retries, const std::string& user_data) {
  constexpr size_t kMostBytesWithTheGil = 1 << 20;
  const DenseArray dense(array);
  const Layout layout = dense.layout();
  if (layout.empty() || dense.size() > kMostBytesWithTheGil) return std::nullopt;
  std::optional<Loan> loan = OrRaise(self.value.TryAcquire(layout));
  if (!loan || !dense.CopyTo(*loan)) return std::nullopt;
  return PyPendingReply{
      OrRaise(self.value.Send(*std::move(loan), {absl::Seconds(timeout), retries, user_data})),
      self.home};
}

PyPendingReply ForwardRequest(PyCaller& self, nb::handle what, double timeout, uint32_t retries,
                              const std::string& user_data) {
  const Forwarded frames(what);
  return {Blocking([&] {
            return frames.By(self.value, CallOptions{absl::Seconds(timeout), retries, user_data});
          }),
          self.home};
}

void BindCaller(nb::module_& module) {
  nb::class_<PyPendingReply>(module, "PendingReply")
      .def("ready", [](const PyPendingReply& self) { return self.value.ready(); })
      .def("cancel", [](PyPendingReply& self) { self.value.Cancel(); })
      .def("watch", [](PyPendingReply& self, uint64_t tag) { OrRaise(self.value.Watch(tag)); })
      .def("wait",
           [](PyPendingReply& self, double timeout) {
             return WithoutGil([&] { return self.value.Wait(absl::Seconds(timeout)); });
           })
      .def("get", [](PyPendingReply& self) {
        return ToFrame(Blocking([&] { return self.value.Get(); }), self.home);
      });
  nb::class_<PyCaller> type(module, "Caller");
  type.def("fd", [](PyCaller& self) { return self.value.fd(); })
      .def("take_ready", [](PyCaller& self) { return OrRaise(self.value.TakeReady()); })
      .def("worker_count", [](PyCaller& self) { return self.value.worker_count(); });
  Def(type, "acquire", &AcquireRequest, "layout"_a, "timeout"_a, "interrupter"_a);
  Def(type, "try_acquire", &TryAcquireRequest, "layout"_a);
  Def(type, "send", &Send, "request"_a, "timeout"_a, "retries"_a, "user_data"_a);
  Def(type, "try_send_dense", &TrySendDense, "request"_a, "timeout"_a, "retries"_a, "user_data"_a);
  Def(type, "forward", &ForwardRequest, "frame"_a, "timeout"_a, "retries"_a, "user_data"_a);
}

PyServer Serve(const PyClient& self, const std::string& name, uint32_t max_outstanding,
               const Permissions& permissions, const MemoryKinds& memory) {
  const ServeOptions options = {.max_outstanding = max_outstanding,
                                .permissions = permissions,
                                .memory = memory,
                                .spin = kSpin};
  return {Blocking([&] { return self.value.Serve(name, options); }), self.home};
}

PyCaller CreateCaller(const PyClient& self, const std::string& name, const MemoryKinds& memory) {
  return {
      Blocking([&] { return self.value.CreateCaller(name, {.memory = memory, .spin = kSpin}); }),
      self.home};
}

}  // namespace

void BindServices(nb::module_& module, nb::class_<PyClient>& client) {
  BindServer(module);
  BindCaller(module);
  Def(client, "serve", &Serve, "name"_a, "max_outstanding"_a, "permissions"_a, "memory"_a);
  Def(client, "create_caller", &CreateCaller, "name"_a, "memory"_a);
}

}  // namespace tensorbroker::python

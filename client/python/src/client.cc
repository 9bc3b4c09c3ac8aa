// The calls behind Client, Publisher and Subscriber. Times are in seconds.

#include <vector>

#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

using MemoryKinds = std::vector<std::string>;

template <typename T>
struct Endpoint {
  T value;
  py::object home;
};
using PyClient = Endpoint<Client>;
using PyPublisher = Endpoint<Publisher>;
using PySubscriber = Endpoint<Subscriber>;

PyClient Connect(const std::string& runtime_dir, double timeout) {
  const ConnectOptions options = {.runtime_dir = runtime_dir, .timeout = absl::Seconds(timeout)};
  return {Blocking([&] { return Client::Connect(options); }), py::bytes(runtime_dir)};
}

// Runs `call` on the client, for a Self of the same daemon.
template <typename Self, typename Call>
Self FromClient(const PyClient& client, Call call) {
  auto value = Blocking([&] { return call(client.value); });
  return Self{Handle<decltype(value)>{std::move(value), client.home}};
}

template <typename Self>
Self CloneHandle(const PyClient& self, const Self& source, const MemoryKinds& memory) {
  return FromClient<Self>(self, [&, value = source.get()](const Client& client) {
    return client.Clone(value, {.memory = memory});
  });
}

template <typename Self, auto kOpen>
Self OpenHandle(const PyClient& self, const std::string& name, bool writable, uint64_t newer_than,
                double wait) {
  const OpenOptions options = {.access = writable ? Access::kReadWrite : Access::kRead,
                               .newer_than = newer_than,
                               .wait = absl::Seconds(wait)};
  return FromClient<Self>(self,
                          [&](const Client& client) { return (client.*kOpen)(name, options); });
}

template <typename Self, auto kRedeem>
Self RedeemHandle(const PyClient& self, const std::string& ticket) {
  return FromClient<Self>(self, [&](const Client& client) { return (client.*kRedeem)(ticket); });
}

template <auto kList>
py::list ListedNames(const PyClient& self, const std::string& prefix) {
  py::list names;
  for (const ListEntry& entry : Blocking([&] { return (self.value.*kList)(prefix); })) {
    names.append(entry.name);
  }
  return names;
}

PySet CreateSet(const PyClient& self, const Layout& layout, const MemoryKinds& memory) {
  return FromClient<PySet>(self, [&](const Client& client) {
    return client.CreateSet(layout.spec(), {.memory = memory});
  });
}

PyPublisher CreateStream(const PyClient& self, const std::string& name, const Layout& layout,
                         uint32_t depth, uint32_t loans, uint32_t slots, bool allow_lossless,
                         const py::object& permissions, const MemoryKinds& memory, double wait) {
  const StreamOptions options = {.layout = layout.spec(),
                                 .depth = depth,
                                 .loans = loans,
                                 .slots = slots,
                                 .allow_lossless = allow_lossless,
                                 .permissions = ToPermissions(permissions),
                                 .memory = memory,
                                 .wait = absl::Seconds(wait)};
  return {Blocking([&] { return self.value.CreateStream(name, options); }), self.home};
}

Delivery ToDelivery(const std::string& name) {
  if (name == "queue") return Delivery::kQueue;
  if (name == "latest") return Delivery::kLatest;
  if (name == "lossless") return Delivery::kLossless;
  Raise(PyExc_ValueError, "delivery must be 'queue', 'latest' or 'lossless'");
}

PySubscriber Subscribe(const PyClient& self, const std::string& name, const std::string& delivery,
                       uint32_t max_held, double wait) {
  const SubscribeOptions options = {
      .delivery = ToDelivery(delivery), .max_held = max_held, .wait = absl::Seconds(wait)};
  return {Blocking([&] { return self.value.Subscribe(name, options); }), self.home};
}

PyLoan Acquire(PyPublisher& self, double timeout) {
  Loan loan = Blocking([&] { return self.value.Acquire(absl::Seconds(timeout)); });
  return {{{loan, self.home}}, std::move(loan)};
}

uint64_t Publish(PyPublisher& self, PyLoan& from, int64_t timestamp_ns,
                 std::pair<uint64_t, uint64_t> source, const std::string& user_data,
                 double timeout) {
  from.get();
  from.value = {};
  Loan loan = *std::exchange(from.loan, std::nullopt);
  const PublishOptions options = {.timestamp_ns = timestamp_ns,
                                  .source = {source.first, source.second},
                                  .user_data = user_data,
                                  .timeout = absl::Seconds(timeout)};
  const absl::StatusOr<uint64_t> sequence =
      WithoutGil([&] { return self.value.Publish(std::move(loan), options); });
  if (!sequence.ok()) {
    // NOLINTNEXTLINE(bugprone-use-after-move): Publish leaves the loan alone when it fails.
    from.value = loan;
    from.loan = std::move(loan);
  }
  return OrRaise(sequence);
}

PyFrame ToFrame(const PySubscriber& self, const Frame& frame) {
  const std::string_view user_data = frame.user_data();
  return {{{frame, self.home}},
          frame.id(),
          frame.source(),
          frame.timestamp_ns(),
          py::bytes(user_data.data(), user_data.size())};
}

// Finding no frame is too usual to pay for an exception.
std::optional<PyFrame> Poll(PySubscriber& self) {
  absl::StatusOr<Frame> frame =
      WithoutGil([&] { return self.value.Receive(absl::ZeroDuration()); });
  if (absl::IsDeadlineExceeded(frame.status())) return std::nullopt;
  return ToFrame(self, OrRaise(std::move(frame)));
}

template <typename Self>
py::class_<Self> BindStreamEnd(py::module_& module, const char* name) {
  py::class_<Self> type(module, name);
  type.def("layout", [](const Self& self) { return self.value.layout(); })
      .def("orphaned", [](const Self& self) { return self.value.orphaned(); })
      .def("stream_id", [](const Self& self) { return self.value.stream_id(); });
  return type;
}

void BindPublisher(py::module_& module) {
  BindStreamEnd<PyPublisher>(module, "Publisher")
      .def("acquire", &Acquire)
      .def("publish", &Publish)
      .def("set_layout",
           [](PyPublisher& self, const Layout& layout) {
             Blocking([&] { return self.value.SetLayout(layout.spec()); });
           })
      .def("end", [](PyPublisher& self) { OrRaise(self.value.End()); })
      .def("wait_for_subscribers",
           [](PyPublisher& self, size_t count, double timeout) {
             Blocking([&] { return self.value.WaitForSubscribers(count, absl::Seconds(timeout)); });
           })
      .def("subscriber_count",
           [](const PyPublisher& self) { return self.value.subscriber_count(); });
}

void BindSubscriber(py::module_& module) {
  BindStreamEnd<PySubscriber>(module, "Subscriber")
      .def("poll", &Poll)
      .def("take",
           [](PySubscriber& self, uint64_t sequence) {
             return ToFrame(self, Blocking([&] { return self.value.Take(sequence); }));
           })
      .def("fd", [](PySubscriber& self) { return self.value.fd(); })
      .def("stats", [](const PySubscriber& self) {
        const SubscriberStats stats = self.value.stats();
        return py::make_tuple(stats.delivered, stats.dropped, stats.pending);
      });
}

}  // namespace

void BindClient(py::module_& module) {
  BindPublisher(module);
  BindSubscriber(module);
  py::class_<PyClient>(module, "Client")
      .def(py::init(&Connect))
      .def("create_set", &CreateSet)
      .def("clone", &CloneHandle<PyTensor>)
      .def("clone", &CloneHandle<PySet>)
      .def("open", &OpenHandle<PyTensor, &Client::Open>)
      .def("open_set", &OpenHandle<PySet, &Client::OpenSet>)
      .def("redeem", &RedeemHandle<PyTensor, &Client::Redeem>)
      .def("redeem_set", &RedeemHandle<PySet, &Client::RedeemSet>)
      .def("unbind",
           [](const PyClient& self, const std::string& name) {
             Blocking([&] { return self.value.Unbind(name); });
           })
      .def("list_names", &ListedNames<&Client::ListNames>)
      .def("list_streams", &ListedNames<&Client::ListStreams>)
      .def("create_stream", &CreateStream)
      .def("subscribe", &Subscribe);
}

}  // namespace tensorbroker::python

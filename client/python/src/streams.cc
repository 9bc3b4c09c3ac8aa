// The calls behind publishers, subscribers and joins. Times are in seconds unless they say
// otherwise.

#include <vector>

#include "client/python/src/arguments.h"

namespace tensorbroker::python {

namespace {

using PyPublisher = Endpoint<Publisher>;
using PySubscriber = Endpoint<Subscriber>;
using PyPrefixSubscriber = Endpoint<PrefixSubscriber>;
using PyJoin = Endpoint<TimeJoin>;

PyPublisher CreateStream(const PyClient& self, const std::string& name,
                         const std::optional<Layout>& layout, uint32_t depth, uint32_t loans,
                         uint32_t slots, bool allow_lossless, const Permissions& permissions,
                         uint32_t metadata_bytes, const MemoryKinds& memory, double wait) {
  const StreamOptions options = {.layout = layout.value_or(Layout()).spec(),
                                 .depth = depth,
                                 .loans = loans,
                                 .slots = slots,
                                 .allow_lossless = allow_lossless,
                                 .permissions = permissions,
                                 .memory = memory,
                                 .wait = absl::Seconds(wait),
                                 .metadata_bytes = metadata_bytes};
  return {Blocking([&] { return self.value.CreateStream(name, options); }), self.home};
}

Delivery ToDelivery(const std::string& name) {
  if (name == "queue") return Delivery::kQueue;
  if (name == "latest") return Delivery::kLatest;
  if (name == "lossless") return Delivery::kLossless;
  Raise(PyExc_ValueError, "delivery must be 'queue', 'latest' or 'lossless'");
}

PySubscriber Subscribe(const PyClient& self, const std::string& name, const std::string& delivery,
                       uint32_t max_held, uint32_t backlog, uint32_t history, double wait,
                       const Interrupter& interrupter) {
  const SubscribeOptions options = {.delivery = ToDelivery(delivery),
                                    .max_held = max_held,
                                    .wait = absl::Seconds(wait),
                                    .history = history,
                                    .backlog = backlog};
  return {Blocking([&] { return self.value.Subscribe(name, options); }, &interrupter), self.home};
}

PyPrefixSubscriber SubscribeAll(const PyClient& self, const std::string& prefix,
                                const std::string& delivery, uint32_t max_held, uint32_t backlog,
                                uint32_t history) {
  const SubscribeOptions options = {.delivery = ToDelivery(delivery),
                                    .max_held = max_held,
                                    .history = history,
                                    .backlog = backlog};
  return {Blocking([&] { return self.value.SubscribeAll(prefix, options); }), self.home};
}

PyLoan Acquire(PyPublisher& self, const std::optional<Layout>& layout, double timeout,
               const Interrupter& interrupter) {
  const absl::Duration wait = absl::Seconds(timeout);
  return ToLoan(
      Blocking(
          [&] { return layout ? self.value.Acquire(*layout, wait) : self.value.Acquire(wait); },
          &interrupter),
      self.home);
}

PublishOptions ToOptions(std::optional<int64_t> timestamp_ns, nb::handle source,
                         const std::string& user_data, absl::Duration timeout) {
  return {.timestamp_ns = timestamp_ns,
          .source = ToSources(source),
          .user_data = user_data,
          .timeout = timeout};
}

uint64_t Publish(PyPublisher& self, PyLoan& from, std::optional<int64_t> timestamp_ns,
                 nb::handle source, const std::string& user_data, double timeout,
                 const Interrupter& interrupter) {
  const PublishOptions options = ToOptions(timestamp_ns, source, user_data, absl::Seconds(timeout));
  FinishWrites(from.get());
  return Spend(
      from, [&](Loan&& loan) { return self.value.Publish(std::move(loan), options); },
      &interrupter);
}

void PublishLater(PyPublisher& self, PyLoan& from, nb::handle stream,
                  std::optional<int64_t> timestamp_ns, nb::handle source,
                  const std::string& user_data, double timeout) {
  const PublishOptions options = ToOptions(timestamp_ns, source, user_data, absl::Seconds(timeout));
  CudaStream const after = ToStream(stream);
  Spend(from,
        [&](Loan&& loan) { return PublishAfter(self.value, std::move(loan), after, options); });
}

Frame ToForwarded(nb::handle from) {
  if (nb::isinstance<PySet>(from)) return OrRaise(Frame::From(nb::cast<const PySet&>(from).get()));
  if (nb::isinstance<PyTensor>(from))
    return OrRaise(Frame::From(nb::cast<const PyTensor&>(from).get()));
  RaiseBadArgument(
      "frame",
      "a Frame, a view of one such as frame.crop(box) or frame[0][10:20], or a list of those",
      from);
}

// With no `interrupter` there are no `tensors`, and any error gives None.
std::optional<uint64_t> Forward(PyPublisher& self, nb::handle what, nb::handle tensors,
                                nb::handle metadata, Flag keep_metadata,
                                std::optional<int64_t> timestamp_ns, nb::handle source,
                                const std::optional<std::string>& user_data, double timeout,
                                nb::handle interrupter) {
  const Forwarded frames(what);
  ForwardOptions options{.timestamp_ns = timestamp_ns,
                         .source = ToSources(source),
                         .user_data = user_data,
                         .metadata = metadata.is_none() ? FrameMetadata() : ToMetadata(metadata),
                         .keep_metadata = keep_metadata,
                         .timeout = absl::Seconds(timeout)};
  const auto forward = [&] { return frames.By(self.value, options); };
  if (interrupter.is_none()) {
    const absl::StatusOr<uint64_t> sequence = WithoutGil(forward);
    return sequence.ok() ? std::optional(*sequence) : std::nullopt;
  }
  const auto* const ends_wait = nb::cast<const Interrupter*>(interrupter);
  if (tensors.is_none()) return Blocking(forward, ends_wait);
  PyLoan& own = Argument<PyLoan&>(tensors, "tensors");
  FinishWrites(own.get());
  return Spend(
      own,
      [&](Loan&& loan) {
        options.tensors = &loan;
        return forward();
      },
      ends_wait);
}

void Flush(PyPublisher& self, double timeout) {
  Blocking([&] { return AwaitPublished(self.value, absl::Seconds(timeout)); });
}

// These two never wait, and so keep the GIL. After None, the calls above wait, or say what is
// wrong.
std::optional<PyLoan> TryAcquire(PyPublisher& self) {
  absl::StatusOr<Loan> loan = self.value.Acquire(absl::ZeroDuration());
  return loan.ok() ? std::optional(ToLoan(*std::move(loan), self.home)) : std::nullopt;
}

std::optional<uint64_t> TryPublish(PyPublisher& self, PyLoan& from,
                                   std::optional<int64_t> timestamp_ns, nb::handle source,
                                   const std::string& user_data) {
  if (IsOnGpu(from.value)) return std::nullopt;
  const PublishOptions options = ToOptions(timestamp_ns, source, user_data, absl::ZeroDuration());
  if (!options.source.others.empty()) return std::nullopt;  // Room for them may need the daemon.
  const absl::StatusOr<uint64_t> sequence =
      TryToSpend(from, [&](Loan&& loan) { return self.value.Publish(std::move(loan), options); });
  return sequence.ok() ? std::optional(*sequence) : std::nullopt;
}

// A loan whose bytes are the array's. None if that would have to wait, or takes more than a memcpy.
std::optional<PyLoan> TryCopy(PyPublisher& self, nb::handle array, const Layout& layout) {
  const DenseArray dense(array);
  if (dense.size() == 0 || dense.size() != layout.total_bytes()) return std::nullopt;
  std::optional<Loan> loan = WithoutGil([&]() -> std::optional<Loan> {
    absl::StatusOr<Loan> acquired = self.value.Acquire(layout, absl::ZeroDuration());
    if (!acquired.ok() || !dense.CopyTo(*acquired)) return std::nullopt;
    return *std::move(acquired);
  });
  return loan ? std::optional(ToLoan(*std::move(loan), self.home)) : std::nullopt;
}

template <typename Self>
std::optional<PyFrame> Receive(Self& self, double timeout, const Interrupter* interrupter) {
  std::optional<Frame> frame =
      ReceiveOrNone([&] { return self.value.Receive(absl::Seconds(timeout)); }, interrupter);
  return frame ? std::optional(ToFrame(*std::move(frame), self.home)) : std::nullopt;
}

template <typename Self, typename... Which>
nb::object ReceiveFrames(Self& self, size_t most, double wait, double timeout,
                         const Interrupter* interrupter, Which... which) {
  const std::optional<std::vector<Frame>> frames = ReceiveOrNone(
      [&] {
        return self.value.ReceiveBatch(most, absl::Seconds(wait), absl::Seconds(timeout), which...);
      },
      interrupter);
  if (!frames) return nb::none();
  nb::list batch;
  for (const Frame& frame : *frames) batch.append(ToFrame(frame, self.home));
  return batch;
}

template <typename Self>
nb::tuple Stats(const Self& self) {
  const SubscriberStats stats = WithoutGil([&] { return self.value.stats(); });
  return nb::make_tuple(stats.delivered, stats.dropped, stats.pending);
}

template <typename Self>
nb::class_<Self> BindStreamEnd(nb::module_& module, const char* name) {
  nb::class_<Self> type(module, name);
  type.def("layout", [](const Self& self) { return self.value.layout(); })
      .def("orphaned", [](const Self& self) { return self.value.orphaned(); })
      .def("stream_id", [](const Self& self) { return self.value.stream_id(); });
  return type;
}

void SetLayout(PyPublisher& self, const Layout& layout) {
  Blocking([&] { return self.value.SetLayout(layout.spec()); });
}

void WaitForSubscribers(PyPublisher& self, size_t count, double timeout,
                        const Interrupter& interrupter) {
  Blocking([&] { return self.value.WaitForSubscribers(count, absl::Seconds(timeout)); },
           &interrupter);
}

void BindPublisher(nb::module_& module) {
  auto type = BindStreamEnd<PyPublisher>(module, "Publisher");
  type.def("acquire", &Acquire, "layout"_a.none(), "timeout"_a, "interrupter"_a)
      .def("fd", [](PyPublisher& self) { return self.value.fd(); })
      .def("has_layout", [](const PyPublisher& self) { return !self.value.layout().empty(); })
      .def("try_acquire", &TryAcquire)
      .def("try_copy", &TryCopy)
      .def("end", [](PyPublisher& self) { OrRaise(self.value.End()); })
      .def("subscriber_count",
           [](const PyPublisher& self) { return self.value.subscriber_count(); });
  Def(type, "publish", &Publish, "loan"_a, "timestamp_ns"_a, "source"_a, "user_data"_a, "timeout"_a,
      "interrupter"_a);
  Def(type, "try_publish", &TryPublish, "loan"_a, "timestamp_ns"_a, "source"_a, "user_data"_a);
  Def(type, "publish_after", &PublishLater, "loan"_a, "stream"_a, "timestamp_ns"_a, "source"_a,
      "user_data"_a, "timeout"_a);
  Def(type, "forward", &Forward, "frame"_a, "tensors"_a, "metadata"_a, "keep_metadata"_a,
      "timestamp_ns"_a, "source"_a, "user_data"_a, "timeout"_a, "interrupter"_a);
  Def(type, "await_published", &Flush, "timeout"_a);
  Def(type, "set_layout", &SetLayout, "layout"_a);
  Def(type, "wait_for_subscribers", &WaitForSubscribers, "count"_a, "timeout"_a, "interrupter"_a);
}

PyFrame Take(PySubscriber& self, const std::pair<uint64_t, uint64_t>& id) {
  return ToFrame(Blocking([&] { return self.value.Take(FrameId{id.first, id.second}); }),
                 self.home);
}

PyFrame TakeSequence(PySubscriber& self, uint64_t sequence) {
  return Take(self, {self.value.stream_id(), sequence});
}

PyFrame TakeNearest(PySubscriber& self, int64_t timestamp_ns, double tolerance) {
  return ToFrame(
      Blocking([&] { return self.value.TakeNearest(timestamp_ns, absl::Seconds(tolerance)); }),
      self.home);
}

void BindSubscriber(nb::module_& module) {
  auto type = BindStreamEnd<PySubscriber>(module, "Subscriber");
  Def(type, "take", &Take, "id"_a);
  Def(type, "take_sequence", &TakeSequence, "sequence"_a);
  Def(type, "take_nearest", &TakeNearest, "timestamp_ns"_a, "tolerance"_a);
  type.def("receive", &Receive<PySubscriber>, "timeout"_a, "interrupter"_a.none())
      .def("receive_batch", &ReceiveFrames<PySubscriber>, "most"_a, "wait"_a, "timeout"_a,
           "interrupter"_a.none())
      .def("window",
           [](const PySubscriber& self) {
             const Window window = self.value.window();
             return nb::make_tuple(window.oldest, window.newest, window.oldest_timestamp_ns,
                                   window.newest_timestamp_ns);
           })
      .def("fd", [](PySubscriber& self) { return self.value.fd(); })
      .def("stats", &Stats<PySubscriber>);
}

void BindPrefixSubscriber(nb::module_& module) {
  const auto receive_event = [](PyPrefixSubscriber& self, double timeout,
                                const Interrupter* interrupter) -> nb::object {
    const std::optional<StreamEvent> event =
        ReceiveOrNone([&] { return self.value.ReceiveEvent(absl::Seconds(timeout)); }, interrupter);
    if (!event) return nb::none();
    if (event->frame)
      return nb::make_tuple("frame", event->stream, ToFrame(*event->frame, self.home));
    return nb::make_tuple(event->kind == StreamEvent::Kind::kArrived ? "arrived" : "departed",
                          event->stream, nb::none());
  };
  const auto receive_batch = [](PyPrefixSubscriber& self, bool newest, size_t most, double wait,
                                double timeout, const Interrupter* interrupter) {
    return ReceiveFrames(self, most, wait, timeout, interrupter,
                         newest ? Batch::kNewestOfEach : Batch::kInOrder);
  };
  nb::class_<PyPrefixSubscriber>(module, "PrefixSubscriber")
      .def("receive", &Receive<PyPrefixSubscriber>, "timeout"_a, "interrupter"_a.none())
      .def("receive_batch", receive_batch, "newest"_a, "most"_a, "wait"_a, "timeout"_a,
           "interrupter"_a.none())
      .def("receive_event", receive_event, "timeout"_a, "interrupter"_a.none())
      .def("streams",
           [](const PyPrefixSubscriber& self) {
             return WithoutGil([&] { return self.value.streams(); });
           })
      .def("fd",
           [](PyPrefixSubscriber& self) { return WithoutGil([&] { return self.value.fd(); }); })
      .def("stats", &Stats<PyPrefixSubscriber>);
}

std::vector<Subscriber*> Unwrap(const std::vector<PySubscriber*>& subscribers) {
  std::vector<Subscriber*> all;
  all.reserve(subscribers.size());
  for (PySubscriber* each : subscribers) all.push_back(each == nullptr ? nullptr : &each->value);
  return all;
}

void BindJoin(nb::module_& module) {
  nb::class_<PyJoin>(module, "TimeJoin")
      .def("__init__",
           [](PyJoin* self, const std::vector<PySubscriber*>& subscribers, int64_t tolerance_ns) {
             TimeJoin join =
                 OrRaise(TimeJoin::Create(Unwrap(subscribers), absl::Nanoseconds(tolerance_ns)));
             nb::list homes;
             for (const PySubscriber* each : subscribers) homes.append(each->home);
             new (self) PyJoin{std::move(join), homes};
           })
      .def(
          "receive",
          [](PyJoin& self, double timeout, const Interrupter* interrupter) {
            nb::list frames;
            for (const Frame& frame : Blocking(
                     [&] { return self.value.Receive(absl::Seconds(timeout)); }, interrupter)) {
              frames.append(ToFrame(frame, self.home[nb::int_(frames.size())]));
            }
            return frames;
          },
          "timeout"_a, "interrupter"_a.none())
      .def("fd", [](PyJoin& self) { return self.value.fd(); })
      .def("unmatched", [](const PyJoin& self) { return self.value.unmatched(); });
}

}  // namespace

Forwarded::Forwarded(nb::handle what)
    : as_parts(nb::isinstance<nb::list>(what) || nb::isinstance<nb::tuple>(what)) {
  if (as_parts) {
    for (const nb::handle part : what) frames.push_back(ToForwarded(part));
  } else {
    frames.push_back(ToForwarded(what));
  }
}

void BindStreams(nb::module_& module, nb::class_<PyClient>& client) {
  BindPublisher(module);
  BindSubscriber(module);
  BindPrefixSubscriber(module);
  BindJoin(module);
  module.def("wait_any", [](const std::vector<PySubscriber*>& subscribers, double timeout,
                            const Interrupter& interrupter) {
    return Blocking([&] { return WaitAny(Unwrap(subscribers), absl::Seconds(timeout)); },
                    &interrupter);
  });
  Def(client, "create_stream", &CreateStream, "name"_a, "layout"_a, "depth"_a, "loans"_a, "slots"_a,
      "allow_lossless"_a, "permissions"_a, "metadata_bytes"_a, "memory"_a, "wait"_a);
  Def(client, "subscribe", &Subscribe, "name"_a, "delivery"_a, "max_held"_a, "backlog"_a,
      "history"_a, "wait"_a, "interrupter"_a);
  Def(client, "subscribe_all", &SubscribeAll, "prefix"_a, "delivery"_a, "max_held"_a, "backlog"_a,
      "history"_a);
}

}  // namespace tensorbroker::python

#include "daemon/services/watchers.h"

#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxWatchers = 16;
constexpr size_t kMaxBacklog = 4096;

v1::Event NewEvent(v1::Event::Kind kind) {
  v1::Event event;
  event.set_kind(kind);
  event.set_monotonic_ns(NowNanos());
  return event;
}

// Describes the changes of one transaction, which has been applied.
class Narrator {
 public:
  Narrator(const Tables& tables, const v1::ChangeSet& change_set) : tables_(tables) {
    for (const v1::Change& change : change_set.changes()) {
      if (change.has_client()) clients_[change.client().id()] = &change.client();
      if (change.has_view()) views_[change.view().id()] = &change.view();
      if (change.has_object() && !change.erase() && !change.update())
        new_objects_.insert(change.object().id());
    }
  }

  std::optional<v1::Event> Tell(const v1::Change& change) const {
    const auto begin = [&change](v1::Event::Kind put, v1::Event::Kind erased) {
      return NewEvent(change.erase() ? erased : put);
    };
    if (change.update()) return std::nullopt;
    v1::Event event;
    if (change.has_client()) {
      event = begin(v1::Event::CLIENT_CONNECTED, v1::Event::CLIENT_GONE);
      *event.mutable_process() = change.client().process();
    } else if (change.has_object() && change.object().role() == v1::ObjectRecord::BUFFER) {
      event = begin(v1::Event::BUFFER_CREATED, v1::Event::BUFFER_FREED);
      event.add_buffers(change.object().id());
    } else if (change.has_ticket()) {
      event = begin(v1::Event::TICKET_ISSUED, v1::Event::TICKET_ENDED);
      AddBuffers(change.ticket().view(), event);
    } else if (change.has_name()) {
      event = begin(v1::Event::NAME_BOUND, v1::Event::NAME_UNBOUND);
      event.set_name(change.name().name());
      AddBuffers(change.name().view(), event);
    } else if (change.has_stream() &&
               (change.erase() || (new_objects_.contains(change.stream().board()) &&
                                   change.stream().old_boards().empty()))) {
      event = begin(v1::Event::STREAM_CREATED, v1::Event::STREAM_REMOVED);
      event.set_name(change.stream().name());
    } else if (change.has_hold() && ServiceOf(change.hold()).empty()) {
      const v1::HoldRecord& hold = change.hold();
      event = hold.has_handle() ? begin(v1::Event::HOLD_TAKEN, v1::Event::HOLD_DROPPED)
              : hold.has_publisher()
                  ? begin(v1::Event::PUBLISHER_ATTACHED, v1::Event::PUBLISHER_GONE)
                  : begin(v1::Event::SUBSCRIBER_JOINED, v1::Event::SUBSCRIBER_LEFT);
      event.set_name(StreamOf(hold));
      *event.mutable_process() = Lookup(clients_, tables_.clients, hold.client()).process();
      if (hold.has_handle()) AddBuffers(hold.handle().view(), event);
    } else {
      return std::nullopt;
    }
    return event;
  }

 private:
  // A record that the transaction erased is no longer in its table.
  template <typename Record>
  static const Record& Lookup(const std::map<uint64_t, const Record*>& changed,
                              const std::map<uint64_t, Record>& table, uint64_t id) {
    return changed.contains(id) ? *changed.at(id)
           : table.contains(id) ? table.at(id)
                                : Record::default_instance();
  }

  void AddBuffers(ViewId view, v1::Event& event) const {
    *event.mutable_buffers() = Lookup(views_, tables_.views, view).buffers();
  }

  const Tables& tables_;
  std::map<ClientId, const v1::ClientRecord*> clients_;
  std::map<ViewId, const v1::ViewRecord*> views_;
  std::set<ObjectId> new_objects_;
};

}  // namespace

Watchers::Watchers(Core& core) {
  observer_ = core.Observe([this](Transaction& transaction, const v1::ChangeSet& change_set) {
    const std::lock_guard lock(mutex_);
    if (queues_.empty()) return;
    const Narrator narrator(transaction.ledger().tables(), change_set);
    for (const v1::Change& change : change_set.changes()) {
      const std::optional<v1::Event> event = narrator.Tell(change);
      for (std::vector<v1::Event>& queue : queues_) {
        if (event && queue.size() <= kMaxBacklog) queue.push_back(*event);
      }
    }
    news_.notify_all();
  });
}

absl::Status Watchers::Watch(absl::FunctionRef<bool(const std::vector<v1::Event>&)> send) {
  std::unique_lock lock(mutex_);
  if (queues_.size() == kMaxWatchers) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%d are watching, the limit", kMaxWatchers));
  }
  const auto queue = queues_.insert(queues_.end(), {NewEvent(v1::Event::WATCHING)});
  absl::Status ending = Relay(lock, *queue, send);
  queues_.erase(queue);
  return ending;
}

absl::Status Watchers::Relay(std::unique_lock<std::mutex>& lock, std::vector<v1::Event>& queue,
                             absl::FunctionRef<bool(const std::vector<v1::Event>&)> send) {
  for (bool wanted = true; wanted;) {
    news_.wait_for(lock, std::chrono::seconds(1), [&] { return stopped_ || !queue.empty(); });
    if (stopped_) return absl::UnavailableError("the daemon is stopping");
    if (queue.size() > kMaxBacklog) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("this watch has fallen more than %d events behind", kMaxBacklog));
    }
    const std::vector<v1::Event> events = std::exchange(queue, {});
    lock.unlock();
    wanted = send(events);
    lock.lock();
  }
  return absl::OkStatus();
}

void Watchers::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  news_.notify_all();
}

}  // namespace tensorbroker::daemon

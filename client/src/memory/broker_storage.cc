#include "client/src/memory/broker_storage.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "client/src/convert.h"
#include "client/src/fork.h"
#include "client/src/memory/mapped_buffer.h"
#include "client/src/session/connector.h"
#include "client/src/tensor/view_storage.h"
#include "proto/layout_codec.h"
#include "shm/format.h"

namespace tensorbroker::internal {
namespace {

class BrokerStorage final : public Storage {
 public:
  BrokerStorage(Hold hold, const v1::Grant& grant, Layout layout, std::vector<MappedBuffer> buffers)
      : hold_(std::move(hold)),
        layout_(std::move(layout)),
        buffers_(std::move(buffers)),
        writable_(std::ranges::all_of(buffers_, &MappedBuffer::writable)),
        generation_(grant.generation()) {}

  const Layout& layout() const override { return layout_; }
  StorageKind kind() const override { return StorageKind::kBroker; }
  bool writable() const override { return writable_; }
  std::string_view memory(size_t buffer) const override { return buffers_[buffer].memory(); }
  const MappedBuffer* mapped(size_t buffer) const override { return &buffers_[buffer]; }
  absl::StatusOr<const DeviceMemory*> Device(size_t buffer) override {
    return buffers_[buffer].Device();
  }
  uint64_t generation() const override { return generation_; }

  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) override {
    return buffers_[buffer].BeginAccess(mode);
  }

  absl::Status EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) override {
    return buffers_[buffer].EndAccess(mode);
  }

  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) override {
    const auto allocate = [&layout](Session& session, CallTimes times) {
      return AllocateInBroker(session, times, layout, {});
    };
    return session().inherited() ? session().connector()->Run(absl::ZeroDuration(), allocate)
                                 : allocate(session(), session().UsualTimes());
  }

  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override {
    NoteExported();
    return ShareHolds({&hold_, 1}, selection, access, lifetime);
  }
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override {
    NoteExported();
    return BindHolds({&hold_, 1}, selection, name, permissions);
  }

  void NoteExported() override { reusable_ = false; }

  // From now on, it becomes one of the Spares when it is dropped, unless it has been passed on.
  void AllowReuse() {
    forks_ = ForkCount();
    reusable_ = true;
  }

  uint64_t hold() const { return hold_.id(); }

 private:
  Session& session() const { return hold_.session(); }

  void OnLastRef() noexcept override {
    if (!reusable_.exchange(false) || forks_ != ForkCount()) return delete this;
    references_ = 1;
    const std::shared_ptr<Session> kept = hold_.ref().session;  // This may go at once.
    kept->spares()->Keep(StorageRef(this), hold());
  }

  Hold hold_;  // First, so that it is released after the buffers are unmapped.
  Layout layout_;
  std::vector<MappedBuffer> buffers_;
  bool writable_;
  uint64_t generation_;
  std::atomic<bool> reusable_ = false;
  uint64_t forks_ = 0;
};

absl::StatusOr<v1::Selection> Select(absl::Span<const Hold> holds, const Selection& selection) {
  v1::Selection message;
  message.set_hold(holds.front().id());
  for (const Hold& other : holds.subspan(1)) {
    if (&other.session() != &holds.front().session()) return DaemonLostError();
    message.add_more_holds(other.id());
  }
  *message.mutable_layout() = ToProto(selection.layout);
  for (const size_t buffer : selection.buffers) message.add_buffers(buffer);
  if (selection.story != nullptr) message.set_story(Story::Encode(*selection.story));
  return message;
}

}  // namespace

absl::StatusOr<std::string> ShareHolds(absl::Span<const Hold> holds, const Selection& selection,
                                       Access access, absl::Duration lifetime) {
  v1::ShareRequest request;
  TB_ASSIGN_OR_RETURN(*request.mutable_selection(), Select(holds, selection));
  Session& session = holds.front().session();
  request.set_access(ToWire(access));
  request.set_while_connected(lifetime == absl::InfiniteDuration());
  if (request.while_connected()) lifetime = absl::Seconds(60);
  request.set_lifetime_ms(std::max<int64_t>(absl::ToInt64Milliseconds(lifetime), 0));
  TB_ASSIGN_OR_RETURN(const v1::ShareResponse shared, session.Call(request, session.UsualTimes()));
  return shared.ticket();
}

absl::StatusOr<uint64_t> BindHolds(absl::Span<const Hold> holds, const Selection& selection,
                                   std::string_view name, const Permissions& permissions) {
  TB_RETURN_IF_ERROR(wire::CheckName(name));
  v1::BindRequest request;
  TB_ASSIGN_OR_RETURN(*request.mutable_selection(), Select(holds, selection));
  Session& session = holds.front().session();
  request.set_name(std::string(name));
  *request.mutable_permissions() = ToWire(permissions);
  TB_ASSIGN_OR_RETURN(const v1::BindResponse bound, session.Call(request, session.UsualTimes()));
  return bound.generation();
}

absl::StatusOr<StorageRef> MapGrant(absl::StatusOr<Held<v1::Grant>> granted) {
  if (!granted.ok()) return granted.status();
  auto& [hold, grant] = *granted;
  TB_ASSIGN_OR_RETURN(Layout layout, FromStoredProto(grant.layout()));
  if (std::cmp_not_equal(grant.buffers_size(), layout.buffers().size())) {
    return absl::DataLossError("tensorbrokerd granted the wrong number of buffers");
  }
  TB_ASSIGN_OR_RETURN(std::vector<MappedBuffer> buffers,
                      MapBuffers(hold.ref(), grant.buffers(), layout,
                                 {.writable = grant.access() == v1::ACCESS_READ_WRITE}));
  StorageRef storage(
      new BrokerStorage(std::move(hold), grant, std::move(layout), std::move(buffers)));
  if (grant.story().empty()) return storage;
  TB_ASSIGN_OR_RETURN(std::shared_ptr<const Story> story, Story::Decode(grant.story()));
  return ViewStorage::WithStory(storage, std::move(story));
}

absl::StatusOr<StorageRef> AllocateInBroker(Session& session, CallTimes times, const Layout& layout,
                                            const std::vector<std::string>& memory) {
  v1::AllocateRequest request;
  *request.mutable_layout() = ToProto(layout);
  SetMemory(memory, request);
  return MapGrant(session.Acquire(request, times));
}

absl::StatusOr<StorageRef> AllocateForCloneOfFrame(Connector& connector, const Layout& layout) {
  return connector.Run(
      absl::ZeroDuration(), [&](Session& session, CallTimes times) -> absl::StatusOr<StorageRef> {
        StorageRef storage = session.spares()->Take(layout);
        if (!storage) {
          TB_ASSIGN_OR_RETURN(storage, AllocateInBroker(session, times, layout, {}));
          session.Watch(storage.get<BrokerStorage>()->hold(), session.spares());
        }
        storage.get<BrokerStorage>()->AllowReuse();
        return storage;
      });
}

absl::StatusOr<StorageRef> ImportIntoBroker(Session& session, CallTimes times, const Layout& layout,
                                            absl::Span<const int> fds) {
  if (fds.size() != layout.buffers().size()) {
    return absl::InvalidArgumentError(
        Sprintf("the layout has %d buffers, and %d descriptors came with it",
                layout.buffers().size(), fds.size()));
  }
  v1::AllocateRequest request;
  *request.mutable_layout() = ToProto(layout);
  return MapGrant(
      session.WithOffer(fds, request, times, [&] { return session.Acquire(request, times); }));
}

}  // namespace tensorbroker::internal

#include "client/src/service/channel.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "client/src/session/connector.h"
#include "shm/out_of_memory.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// Once the caller holds this many replies, further small ones are copied, which frees their chunks.
constexpr size_t kSmallRepliesInChunks = 4;

// A block that has been dropped is charged until the workers have unmapped it too. So for this long
// afterwards, a refusal of memory is not final.
constexpr absl::Duration kTimeToUnmap = absl::Seconds(1);
constexpr absl::Duration kPauseWhileUnmapping = absl::Milliseconds(25);

}  // namespace

class Channel::RequestLoan final : public MessageLoan {
 public:
  RequestLoan(std::shared_ptr<Channel> lender, RequestPool::Chunk chunk, const Layout& layout)
      : MessageLoan(lender->caller_, std::move(chunk.block), chunk.index, layout),
        channel(std::move(lender)) {}
  ~RequestLoan() override {
    const std::lock_guard lock(channel->mutex_);
    channel->requests_.Return(block(), slot());
    channel->unsent_ -= sent ? 0 : 1;
    channel->RoomMade();
    if (block().retired || channel->detached_) channel->PlanTrim();
  }

  HoldRef attachment() const override { return channel->attachment(); }

  const std::shared_ptr<Channel> channel;
  bool sent = false;
};

class Channel::ReplyFrame final : public MessageFrame {
 public:
  ReplyFrame(std::shared_ptr<Channel> channel, Block::Shared block, uint32_t chunk)
      : MessageFrame(channel->name_, channel->id_, std::move(block), chunk),
        channel_(std::move(channel)) {}
  ~ReplyFrame() override {
    if (!holds_) return;
    const std::lock_guard lock(channel_->mutex_);
    channel_->replies_.Return(block(), slot());
    if (block().retired || channel_->detached_) channel_->PlanTrim();
  }

  HoldRef attachment() const override { return channel_->attachment(); }
  absl::StatusOr<Hold> KeepBlock() const override {
    block().retired = true;
    return KeepInDaemon();
  }

  // It needs the channel's lock.
  void HoldChunk() {
    channel_->replies_.Take(slot());
    holds_ = true;
  }

 private:
  const std::shared_ptr<Channel> channel_;
  bool holds_ = false;
};

absl::StatusOr<std::shared_ptr<Channel>> Channel::Open(Session& session, const std::string& name,
                                                       uint64_t service, const void* caller) {
  v1::OpenChannelRequest request;
  request.set_name(name);
  request.set_service(service);
  TB_ASSIGN_OR_RETURN(Held<v1::ServiceTable> held, session.Acquire(request, session.UsualTimes()));
  const v1::ServiceTable& table = held.response;
  if (table.service() == 0 || table.channels_size() != 1)
    return absl::NotFoundError("the service has been replaced");
  const v1::ServiceTable::Channel& own = table.channels(0);
  TB_ASSIGN_OR_RETURN(auto fds,
                      session.Fetch(held.hold.id(), {table.board(), own.board(), own.bell()}));
  TB_ASSIGN_OR_RETURN(auto presence,
                      Presence::Mark(std::move(fds[0]), own.id(), /*writable=*/false));
  TB_ASSIGN_OR_RETURN(Region board, MapCallBoard(fds[1].get()));
  return MakeUninheritable<Channel>(std::move(held.hold), name, table, caller, std::move(presence),
                                    std::move(board), std::move(fds[2]));
}

Channel::Channel(Hold hold, std::string name, const v1::ServiceTable& table, const void* caller,
                 std::unique_ptr<Presence> presence, Region board, UniqueFd bell)
    : hold_(std::move(hold)),
      name_(std::move(name)),
      id_(table.channels(0).id()),
      service_id_(table.service()),
      caller_(caller),
      presence_(std::move(presence)),
      board_(std::move(board)),
      bell_(std::move(bell)) {
  ReadRoster(table);
}

void Channel::Start(Observer observer) {
  observer_ = std::move(observer);
  hold_.session().Watch(hold_.id(), weak_from_this());
}

void Channel::WakeAWorker() const {
  if (presence_->board().sleepers.any()) eventfd_write(bell_.get(), 1);
}

bool Channel::IsDead(uint64_t worker) {
  if (workers_.contains(worker)) return false;
  if (worker < workers_version_ || dead_.contains(worker)) return true;
  workers_.insert(worker);  // So that Orphaned looks at it.
  return false;
}

absl::StatusOr<StorageRef> Channel::TryLend(const ChunkNeeds& needs, bool can_wait,
                                            size_t most_unsent) {
  std::unique_lock lock(mutex_);
  std::optional<RequestPool::Chunk> chunk;
  if (unsent_ < most_unsent) {
    TB_ASSIGN_OR_RETURN(chunk, requests_.Take(needs, can_wait));
  }
  if (!chunk) {
    starved_ = true;
    if (requests_.NextWish() != nullptr && !orphaned()) SyncSoon();
    return StorageRef();
  }
  auto* const loan = new (std::nothrow)
      RequestLoan(std::static_pointer_cast<Channel>(shared_from_this()), *chunk, needs.layout);
  if (loan == nullptr) {
    requests_.Return(*chunk->block, chunk->index);
    return kOutOfMemory;
  }
  ++unsent_;
  last_call_.NoteRequest(*chunk->block, chunk->index);
  return StorageRef(loan);
}

bool Channel::awaits_daemon() const {
  const std::lock_guard lock(mutex_);
  return requests_.NextWish() != nullptr;
}

void Channel::MarkSent(MessageLoan& loan) {
  auto& own = static_cast<RequestLoan&>(loan);
  const std::lock_guard lock(own.channel->mutex_);
  own.sent = true;
  --own.channel->unsent_;
}

bool Channel::Lent(const StorageRef& loan) const {
  return loan && loan.get<RequestLoan>()->channel.get() == this;
}

void Channel::RoomMade() {
  if (std::exchange(starved_, false)) board().bell.Ring();
}

std::optional<absl::StatusOr<Frame>> Channel::TakeReply(const service::CallSlot& slot) {
  const service::MessageHeader header = slot.header;
  if (header.code != 0) {
    const auto code = header.code < service::kStatusCodes
                          ? static_cast<absl::StatusCode>(header.code)
                          : absl::StatusCode::kUnknown;
    return absl::Status(code, Printable(UserDataIn(slot, header)));
  }
  const std::lock_guard lock(mutex_);
  const auto is_on_its_way = [this](uint64_t block) {
    return block != 0 && block >= blocks_version_ && !replies_.Has(block);
  };
  if (is_on_its_way(header.block) || is_on_its_way(header.annex_block)) {
    if (!orphaned()) return std::nullopt;
    return absl::UnavailableError("the memory of this reply was lost with tensorbrokerd");
  }
  // It stays as it is until it has been read, so that a process with no memory can try again.
  absl::StatusOr<StorageRef> reply = ReadReply(slot, header);
  replies_.Discard(header.annex_block, header.annex_chunk);
  if (reply.ok() && (*reply)->role() == Storage::Role::kMessage) {
    reply->get<ReplyFrame>()->HoldChunk();
  } else {
    replies_.Discard(header.block, header.chunk);
  }
  if (!reply.ok()) return reply.status();
  return MessageFrame::AsFrame(*std::move(reply));
}

absl::StatusOr<StorageRef> Channel::ReadReply(const service::CallSlot& slot,
                                              const service::MessageHeader& header) {
  TB_ASSIGN_OR_RETURN(Block::Shared block, replies_.Find(header.block, header.chunk));
  last_call_.NoteReply(*block, header.chunk);
  Block::Shared annex;
  if (header.annex_block != 0) {
    TB_ASSIGN_OR_RETURN(annex, replies_.Find(header.annex_block, header.annex_chunk));
  }
  StorageRef storage(new ReplyFrame(std::static_pointer_cast<Channel>(shared_from_this()),
                                    std::move(block), header.chunk));
  ReplyFrame& frame = *storage.get<ReplyFrame>();
  TB_ASSIGN_OR_RETURN(const MessageFrame::Contents contents,
                      frame.Read(slot, header, annex.get(), layouts_));
  if (!contents.notes.carried.empty()) return BadMessage("a reply cannot be a forwarded frame");
  if (!frame.block().packed() || replies_.taken() < kSmallRepliesInChunks) return storage;
  return FrameCopy::Of(frame, hold_.session().connector());
}

void Channel::ReclaimReplies() {
  const std::lock_guard lock(mutex_);
  replies_.Reclaim([this](uint64_t worker) {
    const bool dead = IsDead(worker);
    if (dead) PlanTrim();
    return dead;
  });
}

absl::Status Channel::Sync() {
  std::unique_lock lock(mutex_);
  const NewBlock* const wish = requests_.NextWish();  // Only this thread settles it.
  lock.unlock();
  absl::Status outcome = Update(wish);
  if (wish != nullptr && absl::IsResourceExhausted(outcome)) {
    lock.lock();
    Trim(/*all=*/true);
    const bool made_room = !drops_.empty();
    lock.unlock();
    if (made_room) outcome = Update(wish);
  }
  if (wish != nullptr && absl::IsResourceExhausted(outcome) && !unmapped_by_.passed()) {
    hold_.session().SyncBy(hold_.id(), Deadline::After(kPauseWhileUnmapping));
    outcome = absl::OkStatus();
  } else if (wish != nullptr && !IsUnanswered(outcome) && !orphaned()) {
    lock.lock();
    requests_.Settle(outcome);
    RoomMade();
    if (!outcome.ok() || requests_.NextWish() != nullptr) SyncSoon();
    lock.unlock();
    outcome = absl::OkStatus();
  }
  observer_(*this, roster_);
  return outcome;
}

absl::Status Channel::Update(const NewBlock* wish) {
  v1::UpdateServiceRequest request;
  request.set_hold(hold_.id());
  if (wish != nullptr) *request.mutable_add() = *wish;
  std::unique_lock lock(mutex_);
  request.set_since(blocks_version_);
  request.mutable_drop()->Add(drops_.begin(), drops_.end());
  lock.unlock();
  TB_ASSIGN_OR_RETURN(const v1::ServiceTable table,
                      hold_.session().Call(request, hold_.session().UsualTimes()));
  if (table.channels_size() != 1) return absl::DataLossError("tensorbrokerd gave no channel");
  lock.lock();
  drops_.clear();  // Only this thread adds to them.
  lock.unlock();
  return Apply(table);
}

absl::Status Channel::Apply(const v1::ServiceTable& table) {
  const v1::ServiceTable::Channel& own = table.channels(0);
  absl::Status outcome;
  for (const v1::Block& message : own.blocks()) {
    const bool for_replies = message.use() == v1::BLOCK_REPLIES;
    if (const std::lock_guard lock(mutex_);
        requests_.Has(message.id()) || replies_.Has(message.id()))
      continue;
    TB_ASSIGN_OR_RETURN(ChannelBlock block, ChannelBlock::From(message));
    const absl::StatusOr<Block::Shared> mapped = block.Map(hold_.ref(), /*writable=*/!for_replies);
    if (IsUnanswered(mapped.status())) return mapped.status();
    block.mapped = mapped.value_or(nullptr);
    const std::lock_guard lock(mutex_);
    if (for_replies) {
      replies_.Add(std::move(block), mapped.status());
    } else if (mapped.ok()) {
      requests_.Add(std::move(block));
    } else {
      drops_.push_back(message.id());
      outcome = mapped.status();
    }
    PlanTrim();
  }
  // Only now, since a dead worker's last replies must be readable once it is known to be dead.
  ReadRoster(table);
  const std::lock_guard lock(mutex_);
  requests_.set_most_bytes(table.request_bytes());
  replies_.KeepOnly(own.block_ids());
  blocks_version_ = table.version();
  return outcome;
}

void Channel::ReadRoster(const v1::ServiceTable& table) {
  workers_ = {table.workers().begin(), table.workers().end()};
  workers_version_ = table.version();
  roster_ = {table.serving(), table.max_outstanding(), table.service() == 0};
}

void Channel::Tick() {
  std::unique_lock lock(mutex_);
  if (!next_trim_.passed()) return hold_.session().TickBy(hold_.id(), next_trim_);
  if (orphaned()) return;
  lock.unlock();
  observer_(*this, roster_);  // So that the calls which nobody waits for give their chunks back.
  lock.lock();
  next_trim_ = Deadline::Never();
  Trim(detached_);
  if (!drops_.empty()) SyncSoon();
}

void Channel::Trim(bool all) {
  const size_t known = drops_.size();
  const bool more_requests = requests_.Trim(all, drops_);
  if (replies_.Trim(all, drops_) || more_requests) PlanTrim();
  if (drops_.size() > known) unmapped_by_ = Deadline::After(kTimeToUnmap);
}

void Channel::PlanTrim() {
  if (next_trim_ != Deadline::Never()) return;
  next_trim_ = Deadline::After(kChunkIdleTime);
  hold_.session().TickBy(hold_.id(), next_trim_);
}

void Channel::Orphaned(Session* /*successor*/) {
  std::erase_if(workers_, [this](uint64_t worker) {
    return !presence_->IsAlive(worker) && dead_.insert(worker).second;
  });
  roster_.serving = std::min<size_t>(roster_.serving, workers_.size());
  observer_(*this, roster_);
}

void Channel::Detach() {
  const std::lock_guard lock(mutex_);
  detached_ = true;
  next_trim_ = Deadline::At(0);
  hold_.session().TickBy(hold_.id(), next_trim_);
}

}  // namespace tensorbroker::internal

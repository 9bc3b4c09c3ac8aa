// The Broker service's methods that change streams.

#include <array>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/services/answers.h"
#include "daemon/services/broker.h"
#include "daemon/services/forwarding.h"
#include "daemon/services/stream_keeper.h"
#include "proto/layout_codec.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

namespace {

constexpr size_t kSeatObjects = 3;  // The seat, and the two ends of its doorbell.
constexpr int kMostRenewals = 2 * stream::kMaxHeld;

// The blocks that one call makes. A call keeps one through all its attempts.
class BlockMaker {
 public:
  BlockMaker(const Allocators& allocators, ClientId client, uint64_t offer = 0)
      : allocators_(allocators), client_(client), offer_(offer) {}

  // Orders the buffers that `plan` lacks, or else gives it to `use`.
  Step Make(Ledger& ledger, uid_t payer, const SlotSpec& spec, NewObjects made,
            absl::StatusOr<BlockPlan> plan, absl::FunctionRef<absl::Status(const BlockPlan&)> use) {
    if (!plan.ok()) return plan.status();
    std::vector<Order> orders = allocations_.Supply(ledger, payer, spec, made, *plan);
    if (orders.empty()) return use(*plan);
    TakeFromOffer(client_, offer_, orders);
    return Step::Make(std::move(orders));
  }

  absl::StatusOr<SlotSpec> SpecOf(const Ledger& ledger, const v1::StreamRecord& stream) const {
    return SlotSpec::Of(allocators_, ledger.tables(), stream);
  }

  absl::StatusOr<SlotSpec> SpecOf(const v1::Layout& message, const v1::StreamRecord& stream) const {
    TB_ASSIGN_OR_RETURN(const Layout layout, LayoutToAllocate(message));
    return SlotSpec::Of(allocators_, layout, stream.memory());
  }

  bool imports() const { return offer_ != 0; }

 private:
  const Allocators& allocators_;
  const ClientId client_;
  const uint64_t offer_;
  PendingBlockAllocations allocations_;
};

PlannedBlock ReplacementFor(const v1::BlockRecord& block, uid_t payer, bool sparse) {
  return {
      .first_slot = block.first_slot(), .count = block.count(), .payer = payer, .sparse = sparse};
}

Step AttemptCommit(Ledger& ledger, const v1::StreamRecord& stream, absl::Span<const uint64_t> ids,
                   NewObjects made) {
  if (!made.empty()) {
    ledger.NoteCommitted(stream, ids, made);
    return absl::OkStatus();
  }
  std::vector<Order> orders;
  for (const v1::BlockRecord& block : BlocksOf(ledger.tables(), stream)) {
    if (block.retired() || !absl::c_linear_search(ids, block.id())) continue;
    for (const ObjectId id : BuffersOf(ledger.tables(), block)) {
      const v1::ObjectRecord& buffer = ledger.tables().objects.at(id);
      if (buffer.backing().sparse())
        orders.push_back({.record = buffer, .kinds = {}, .commit = true});
    }
  }
  return Step::Make(std::move(orders));
}

// With nothing to renew, it adds what the pool lacks.
Step AttemptRenewal(Ledger& ledger, const v1::StreamRecord& stream, absl::Span<const uint64_t> ids,
                    BlockMaker& maker, NewObjects made) {
  if (stream.imported()) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const SlotSpec spec, maker.SpecOf(ledger, stream));
  absl::StatusOr<BlockPlan> plan = BlockPlan();
  if (ids.empty())
    plan = ledger.PlanGrowth(stream, spec.ShapeFor(stream.geometry()), stream.payer(), 0, 0);
  for (const v1::BlockRecord& block : BlocksOf(ledger.tables(), stream)) {
    if (!IsActive(block) || !absl::c_linear_search(ids, block.id())) continue;
    plan->push_back(ReplacementFor(block, stream.payer(), stream.sparse()));
  }
  return maker.Make(ledger, stream.payer(), spec, made, std::move(plan),
                    [&](const BlockPlan& blocks) {
                      return ledger.ReplaceBlocks(stream, blocks, stream.payer());
                    });
}

Step AttemptResize(Ledger& ledger, const v1::StreamRecord& stream, const v1::Layout& layout,
                   BlockMaker& maker, NewObjects made) {
  TB_ASSIGN_OR_RETURN(const SlotSpec spec, maker.SpecOf(layout, stream));
  const auto suits = [&](const v1::BlockRecord& block) {
    return !IsActive(block) || spec.Allows(ledger.tables(), block);
  };
  if (!maker.imports() && !stream.imported() &&
      ParseLayout(stream.layout()).value_or(Layout()) == spec.layout() &&
      std::ranges::all_of(BlocksOf(ledger.tables(), stream), suits)) {
    return absl::OkStatus();
  }
  const PoolShape shape = spec.ShapeFor(stream.geometry(), maker.imports());
  return maker.Make(
      ledger, stream.payer(), spec, made, ledger.PlanPool(stream, ledger.SeatsOf(stream), shape),
      [&](const BlockPlan& blocks) { return ledger.Resize(stream, spec.layout(), shape, blocks); });
}

Step AttemptAddition(Ledger& ledger, const v1::StreamRecord& stream,
                     const v1::UpdateTableRequest::NewBlock& wanted, BlockMaker& maker,
                     NewObjects made) {
  if (maker.imports() != (wanted.use() == v1::BLOCK_REGULAR)) {
    return absl::InvalidArgumentError("a regular block needs an offer, and no other may have one");
  }
  TB_ASSIGN_OR_RETURN(const SlotSpec spec, maker.SpecOf(wanted.layout(), stream));
  return maker.Make(
      ledger, stream.payer(), spec, made, ledger.PlanBlock(stream, wanted),
      [&](const BlockPlan& block) { return ledger.AddBlock(stream, spec.layout(), block); });
}

// What it would cost `uid` to take over the charge for a block: on the host, and on discrete GPUs.
std::array<Demand, 2> CostsOfKeeping(const Tables& tables, uid_t uid,
                                     const v1::BlockRecord& block) {
  Demand on_host{.uid = uid}, on_gpus{.uid = uid, .gpu_size = kUnlimited};
  for (const ObjectId id : BuffersOf(tables, block)) {
    const v1::ObjectRecord& buffer = tables.objects.at(id);
    if (buffer.payer() == uid) continue;
    (buffer.backing().cuda().gpu_bytes() != 0 ? on_gpus : on_host).bytes += buffer.size();
    ++on_host.objects;
  }
  return {on_host, on_gpus};
}

}  // namespace

template <typename Request>
void Broker::AnswerWithTable(Transaction& transaction, ClientId client, const Request& request,
                             const std::function<Step(Ledger&, NewObjects)>& attempt,
                             const Reply<v1::Table>& reply) {
  const auto finish = [client, &request, reply](Transaction& last, const absl::Status& status) {
    reply(last,
          status.ok() ? TableOf(last.ledger(), {client, request.hold()}, request.since()) : status);
  };
  pending_calls_.Run(
      transaction,
      {.client = client, .bytes = request.ByteSizeLong(), .attempt = attempt, .finish = finish});
}

void Broker::CreateStream(Transaction& transaction, ClientId client,
                          const v1::CreateStreamRequest& request,
                          const Reply<v1::Attachment>& reply) {
  // The stream may come and go between attempts, so what was made for it may be used late or never.
  const auto attempt = [this, client, &request, layout = LayoutToAllocate(request.layout()),
                        maker = BlockMaker(object_manager_.allocators(), client, request.offer())](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    if (!layout.ok()) return layout.status();
    absl::StatusOr<StreamDraft> draft = ledger.DraftStream(client, request, *layout);
    if (!draft.ok()) return Step::WaitWhile(absl::StatusCode::kAlreadyExists, draft.status());
    v1::StreamRecord& stream = draft->stream;
    TB_RETURN_IF_ERROR(CheckNotBorrowed(ledger, object_manager_, client, stream.name(), made));
    TB_ASSIGN_OR_RETURN(const SlotSpec spec,
                        SlotSpec::Of(object_manager_.allocators(), *layout, request.memory()));
    const HoldKey hold{client, request.hold()};
    if (!draft->needs_board) return ledger.CreateStream(hold, *std::move(draft));

    const PoolShape shape = spec.ShapeFor(stream.geometry(), maker.imports());
    stream.set_sparse(shape.sparse);
    TB_ASSIGN_OR_RETURN(BlockPlan plan, ledger.PlanPool(stream, draft->seats, shape));
    if (made.empty()) return Step::Make({OrderBoard(ledger, stream.payer(), stream.geometry())});
    if (const v1::StreamRecord* const old = Find(ledger.tables().streams, request.name())) {
      TB_ASSIGN_OR_RETURN(const stream::Board board,
                          MapBoard(object_manager_, old->board(), old->geometry()));
      stream.set_inherited_head(board.window().head);
    }
    return maker.Make(ledger, stream.payer(), spec, made, std::move(plan),
                      [&](const BlockPlan& blocks) {
                        return ledger.CreateStream(hold, *std::move(draft), made.first(1), blocks);
                      });
  };
  TakeHold(transaction, {client, request.hold()}, WaitingCall(request, attempt), AttachmentOf,
           reply);
}

void Broker::Subscribe(Transaction& transaction, ClientId client,
                       const v1::SubscribeRequest& request, const Reply<v1::Attachment>& reply) {
  // The seat is made before any wait, so that it is soon taken once the stream exists.
  const auto attempt = [client, &request, maker = BlockMaker(object_manager_.allocators(), client)](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    const uid_t payer = ledger.ProcessOf(client).uid();
    if (made.empty()) {
      return Step::Make({OrderOne(ledger, payer, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)),
                         OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0),
                         OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0)});
    }
    const absl::StatusOr<const v1::StreamRecord*> found = ledger.CheckSubscriber(client, request);
    if (!found.ok()) return Step::WaitWhile(absl::StatusCode::kNotFound, found.status());
    const v1::StreamRecord& stream = **found;
    TB_ASSIGN_OR_RETURN(const SlotSpec spec, maker.SpecOf(ledger, stream));
    const uint32_t share = ShareOf(stream, request.room(), request.backlog(), request.delivery());
    return maker.Make(
        ledger, payer, spec, made,
        ledger.PlanGrowth(stream, spec.ShapeFor(stream.geometry()), payer, share, share),
        [&](const BlockPlan& blocks) {
          return ledger.Subscribe(client, request, made.first(kSeatObjects), blocks);
        });
  };
  const auto finish = [asked = transaction.ledger().Now(), waits = request.wait_ms() != 0, reply](
                          Transaction& last, absl::StatusOr<v1::Attachment> attachment) {
    if (attachment.ok()) attachment->set_was_waiting(waits && attachment->since() > asked);
    reply(last, std::move(attachment));
  };
  TakeHold<v1::Attachment>(transaction, {client, request.hold()}, WaitingCall(request, attempt),
                           AttachmentOf, finish);
}

void Broker::UpdateTable(Transaction& transaction, ClientId client,
                         const v1::UpdateTableRequest& request, const Reply<v1::Table>& reply) {
  const auto attempt = [this, client, &request,
                        maker = BlockMaker(object_manager_.allocators(), client, request.offer())](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream,
                        ledger.PublishedStream({client, request.hold()}));
    if (std::max(request.commit_size(), request.renew_size()) > kMostRenewals) {
      return absl::InvalidArgumentError(
          absl::StrFormat("one call may commit or renew %d blocks", kMostRenewals));
    }
    TB_RETURN_IF_ERROR(CheckNotBorrowed(ledger, object_manager_, client, stream->name(), made));
    ledger.RetireAndDrop(*stream, request);
    if (!request.commit().empty()) return AttemptCommit(ledger, *stream, request.commit(), made);
    if (request.renew().empty() && request.has_resize())
      return AttemptResize(ledger, *stream, request.resize(), maker, made);
    if (request.renew().empty() && request.has_add())
      return AttemptAddition(ledger, *stream, request.add(), maker, made);
    if (maker.imports())
      return absl::InvalidArgumentError("the call has nothing to import its offer as");
    return AttemptRenewal(ledger, *stream, request.renew(), maker, made);
  };
  AnswerWithTable(transaction, client, request, attempt, reply);
}

void Broker::UpdateSeat(Transaction& transaction, ClientId client,
                        const v1::UpdateSeatRequest& request, const Reply<v1::Table>& reply) {
  const auto attempt = [client, &request, maker = BlockMaker(object_manager_.allocators(), client)](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    const HoldKey hold{client, request.hold()};
    TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
    TB_ASSIGN_OR_RETURN(const SlotSpec spec, maker.SpecOf(ledger, *stream));
    const PoolShape shape = spec.ShapeFor(stream->geometry());
    TB_ASSIGN_OR_RETURN(const uint32_t room, ledger.RoomFor(client, request, shape.slot_bytes));
    const uint32_t present = ledger.tables().holds.at(hold).subscriber().room();
    const uid_t payer = ledger.ProcessOf(client).uid();
    return maker.Make(
        ledger, payer, spec, made,
        room > present ? ledger.PlanGrowth(*stream, shape, payer, room - present, room)
                       : BlockPlan(),
        [&](const BlockPlan& blocks) { return ledger.UpdateSeat(client, request, room, blocks); });
  };
  AnswerWithTable(transaction, client, request, attempt, reply);
}

void Broker::KeepFrame(Transaction& transaction, ClientId client,
                       const v1::KeepFrameRequest& request, const Reply<v1::Grant>& reply) {
  const auto attempt = [this, client, &request,
                        maker = BlockMaker(object_manager_.allocators(), client)](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    const bool message = request.channel() != 0;
    TB_ASSIGN_OR_RETURN(const v1::BlockRecord* block, message
                                                          ? ledger.CheckKeepMessage(client, request)
                                                          : ledger.CheckKeepFrame(client, request));
    const uid_t payer = ledger.ProcessOf(client).uid();
    const auto keep = [&](const BlockPlan& replacement) {
      return ledger.KeepFrame(client, request, replacement);
    };
    if (!message && IsActive(*block)) {
      // Its replacement is charged to the caller first, and then they swap.
      TB_ASSIGN_OR_RETURN(
          const SlotSpec spec,
          maker.SpecOf(ledger, **ledger.AttachedStream({client, request.attachment()})));
      return maker.Make(ledger, payer, spec, made,
                        BlockPlan{ReplacementFor(*block, payer, /*sparse=*/false)}, keep);
    }
    for (const Demand& cost : CostsOfKeeping(ledger.tables(), payer, *block))
      TB_RETURN_IF_ERROR(object_manager_.CheckRoom(cost));
    if (!message) return keep({});
    ledger.KeepMessage({client, request.hold()}, *block);
    return absl::OkStatus();
  };
  TakeHold(transaction, {client, request.hold()}, {.attempt = attempt}, GrantOf, reply);
}

}  // namespace tensorbroker::daemon

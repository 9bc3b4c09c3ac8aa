// The Broker service's methods for workers and callers.

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "daemon/services/answers.h"
#include "daemon/services/broker.h"
#include "shm/service/boards.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

absl::StatusOr<v1::ServiceTable> WholeServiceTable(const Ledger& ledger, HoldKey hold) {
  return ServiceTableOf(ledger, hold, /*since=*/0, /*channel=*/0);
}

Step OrderBoardAndBell(Ledger& ledger, ClientId client, uint64_t board_bytes) {
  const uid_t payer = ledger.ProcessOf(client).uid();
  Order board = OrderOne(ledger, payer, v1::ObjectRecord::BOARD, board_bytes);
  board.sparse = true;
  return Step::Make({std::move(board), OrderOne(ledger, payer, v1::ObjectRecord::EVENT, 0)});
}

// How many chunks a block gets, of those that were asked for.
uint32_t ChunksFor(const SlotSpec& spec, uint32_t wanted) {
  v1::Geometry elastic;
  elastic.set_elastic(true);
  const PoolShape shape = spec.ShapeFor(elastic);
  if (!shape.packed) return 1;
  return std::clamp<uint64_t>(wanted, 1, service::kMaxPackedBytes / shape.slot_bytes);
}

// Lets workers take the chunks of a new block.
absl::Status OfferReplyChunks(int board_fd, const v1::BlockRecord& block, uint64_t id) {
  const std::vector words(block.count(), service::ReplyHolder::FreeWord(id));
  const size_t offset =
      offsetof(service::CallBoard, reply_holders) + block.first_slot() * sizeof(words[0]);
  if (pwrite(board_fd, words.data(), words.size() * sizeof(words[0]), static_cast<off_t>(offset)) <
      0)
    return SystemError("writing a caller's board");
  return absl::OkStatus();
}

}  // namespace

void Broker::Serve(Transaction& transaction, ClientId client, const v1::ServeRequest& request,
                   const Reply<v1::ServiceTable>& reply) {
  const auto attempt = [client, &request](Ledger& ledger, NewObjects made) -> Step {
    TB_ASSIGN_OR_RETURN(const bool is_new, ledger.CheckWorker(client, request));
    if (is_new && made.empty())
      return OrderBoardAndBell(ledger, client, sizeof(service::ServiceBoard));
    return ledger.Serve(client, request, made);
  };
  TakeHold(transaction, {client, request.hold()},
           {.bytes = request.ByteSizeLong(), .attempt = attempt}, WholeServiceTable, reply);
}

void Broker::OpenChannel(Transaction& transaction, ClientId client,
                         const v1::OpenChannelRequest& request,
                         const Reply<v1::ServiceTable>& reply) {
  const auto attempt = [client, &request](Ledger& ledger, NewObjects made) -> Step {
    TB_RETURN_IF_ERROR(ledger.CheckCaller(client, request));
    if (request.service() != 0 && made.empty())
      return OrderBoardAndBell(ledger, client, sizeof(service::CallBoard));
    ledger.OpenChannel(client, request, made);
    return absl::OkStatus();
  };
  TakeHold(transaction, {client, request.hold()},
           {.bytes = request.ByteSizeLong(), .attempt = attempt}, WholeServiceTable, reply);
}

void Broker::UpdateService(Transaction& transaction, ClientId client,
                           const v1::UpdateServiceRequest& request,
                           const Reply<v1::ServiceTable>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request](Ledger& ledger, NewObjects made) -> Step {
    TB_ASSIGN_OR_RETURN(const v1::HoldRecord* const member, ledger.MemberOf(hold));
    const bool worker = member->has_worker();
    if (request.closing()) ledger.CloseWorker(hold);
    if (request.drop().empty() && !request.has_add() && request.forwards() == 0)
      return absl::OkStatus();
    TB_ASSIGN_OR_RETURN(const v1::HoldRecord* const channel,
                        ledger.ChannelFor(hold, request.channel()));
    if (request.forwards() != 0)
      TB_RETURN_IF_ERROR(ledger.CheckCallerReads(*channel, request.forwards()));
    ledger.DropChunks(*channel, request.drop(), /*only_replies=*/worker);
    if (!request.has_add()) return absl::OkStatus();

    const v1::UpdateServiceRequest::NewBlock& wanted = request.add();
    TB_ASSIGN_OR_RETURN(const Layout layout, LayoutToAllocate(wanted.layout()));
    TB_ASSIGN_OR_RETURN(const SlotSpec spec,
                        SlotSpec::Of(object_manager_.allocators(), layout, wanted.memory()));
    TB_ASSIGN_OR_RETURN(v1::BlockRecord block,
                        ledger.DraftChunks(*channel, worker ? v1::BLOCK_REPLIES : v1::BLOCK_REGULAR,
                                           ChunksFor(spec, wanted.count())));
    const uid_t payer = ledger.ProcessOf(channel->client()).uid();
    if (made.empty())
      return Step::Make(spec.Orders(ledger, payer, {.count = block.count(), .payer = payer}));
    *block.mutable_memory() = wanted.memory();
    TB_ASSIGN_OR_RETURN(const uint64_t id, ledger.AddChunks(block, layout, made));
    if (!worker) return absl::OkStatus();
    return OfferReplyChunks(object_manager_.Borrow(channel->caller().board()), block, id);
  };
  const auto finish = [this, hold, &request, reply](Transaction& last, const absl::Status& status) {
    if (!status.ok()) return reply(last, status);
    const Ledger& ledger = last.ledger();
    absl::StatusOr<v1::ServiceTable> table =
        ServiceTableOf(ledger, hold, request.since(), request.channel());
    // A lone caller then gets a quarter of the budget, and several leave room for their replies.
    if (table.ok())
      table->set_request_bytes(object_manager_.RoomFor(ledger.ProcessOf(hold.client).uid()) / 3);
    reply(last, std::move(table));
  };
  pending_calls_.Run(
      transaction,
      {.client = client, .bytes = request.ByteSizeLong(), .attempt = attempt, .finish = finish});
}

}  // namespace tensorbroker::daemon

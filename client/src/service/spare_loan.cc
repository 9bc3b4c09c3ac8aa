#include "client/src/service/spare_loan.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>
#include <vector>

#include "client/src/service/membership.h"
#include "client/src/session/connector.h"
#include "proto/layout_codec.h"
#include "shm/os/errors.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

absl::StatusOr<Block::Shared> PrivateBlock(const HoldRef& hold, const Layout& layout) {
  std::vector<MappedBuffer> buffers;
  for (const BufferSpec& spec : layout.buffers()) {
    v1::Buffer message;
    message.set_size(spec.size);
    message.set_memory("shm");
    message.mutable_backing()->set_type(v1::Backing::MEMFD);
    TB_ASSIGN_OR_RETURN(UniqueFd fd,
                        OwnFd(memfd_create("tensorbroker:spare", MFD_CLOEXEC), "memfd_create"));
    if (ftruncate(fd.get(), static_cast<off_t>(RoundToPages(spec.size))) != 0)
      return SystemError("ftruncate");
    const RegionOptions options = {
        .writable = true, .dont_fork = true, .alignment = spec.alignment};
    TB_ASSIGN_OR_RETURN(buffers.emplace_back(), MappedBuffer::Open(hold, message, std::move(fd),
                                                                   options, KeepFd::kForProgram));
  }
  v1::Block block;
  block.set_count(1);
  return std::make_shared<Block>(block, layout, std::move(buffers));
}

}  // namespace

SpareLoan::SpareLoan(const Peer& peer, std::optional<Hold> hold, const Block::Shared& block,
                     absl::Status cause)
    : MessageLoan(&peer, block, 0, block->layout),
      why(std::move(cause)),
      hold_(std::move(hold)),
      attachment_(hold_ ? hold_->ref() : peer.membership().attachment()) {}

absl::StatusOr<StorageRef> SpareLoan::Create(const Peer& peer, const Layout& layout,
                                             const absl::Status& why) {
  const Membership& membership = peer.membership();
  // The daemon has refused the reply itself, which the worker must hear of.
  if (absl::IsInvalidArgument(why)) return why;
  if (membership.memory().empty()) {
    TB_ASSIGN_OR_RETURN(const Block::Shared block, PrivateBlock(membership.attachment(), layout));
    return StorageRef(new SpareLoan(peer, std::nullopt, block, why));
  }
  const auto allocate = [&](Session& session, CallTimes times) -> absl::StatusOr<StorageRef> {
    v1::AllocateRequest request;
    *request.mutable_layout() = ToProto(layout);
    request.mutable_memory()->Add(membership.memory().begin(), membership.memory().end());
    TB_ASSIGN_OR_RETURN(Held<v1::Grant> held, session.Acquire(request, times));
    v1::Block block;
    block.set_count(1);
    *block.mutable_buffers() = held.response.buffers();
    TB_ASSIGN_OR_RETURN(const auto mapped, Block::Map(held.hold.ref(), {&block}, layout,
                                                      /*writable=*/true, KeepFd::kNo));
    return StorageRef(new SpareLoan(peer, std::move(held.hold), mapped.front(), why));
  };
  return membership.attachment().session->connector()->Run(absl::ZeroDuration(), allocate);
}

}  // namespace tensorbroker::internal

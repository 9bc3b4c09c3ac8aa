// Shared memory. It is mapped at once and keeps no descriptor unless one is asked for, so
// RLIMIT_NOFILE does not limit how many buffers a process can have.

#include <atomic>
#include <utility>
#include <vector>

#include "client/src/memory/first_use.h"
#include "client/src/memory/host_mapping.h"
#include "client/src/memory/kept_fd.h"
#include "client/src/memory/private_view.h"

namespace tensorbroker::internal {
namespace {

std::atomic<bool> keeps_seeds = false;

// With a seed, copy-on-write needs no daemon, and works in a forked child. It takes one of the
// process's mappings, so a buffer has one only if it is lent, or is read-only and not simply
// copied.
std::shared_ptr<Pages> SeedToKeep(const BufferGrant& grant, int fd) {
  if (!keeps_seeds || (grant.options.writable ? !grant.in_pool : IsSmallSlot(grant)))
    return nullptr;
  absl::StatusOr<Pages> seed = Pages::SeedOf(fd, grant.options.dont_fork);
  if (!seed.ok()) return nullptr;
  return grant.options.dont_fork ? MakeUninheritable<Pages>(*std::move(seed))
                                 : std::make_shared<Pages>(*std::move(seed));
}

class MemfdMemory final : public Memory {
 public:
  MemfdMemory(const BufferGrant& grant, std::shared_ptr<std::byte> mapping, UniqueFd fd)
      : grant_(grant), mapping_(std::move(mapping)), seed_(SeedToKeep(grant, fd.get())) {
    if (grant.keep_fd != KeepFd::kNo) kept_ = KeptFd::Keep(std::move(fd), KeptFd::Of::kBuffer);
    if (grant.keep_fd == KeepFd::kForProgram && kept_) kept_->Use();
  }

  FdType type() const override { return FdType::kMemfd; }
  int kept_fd() const override { return kept_ ? kept_->Use() : -1; }
  absl::StatusOr<std::byte*> Address() override { return mapping_.get(); }

  absl::StatusOr<int> Fd() override {
    if (const int fd = kept_fd(); fd >= 0) return fd;
    if (grant_.keep_fd == KeepFd::kForProgram) {
      return absl::ResourceExhaustedError(
          "its descriptor did not fit in the quarter of RLIMIT_NOFILE that the library may keep");
    }
    TB_ASSIGN_OR_RETURN(const UniqueFd* const fd, fetched_.Get([this] { return Fetch(); }));
    return fd->get();
  }

  absl::StatusOr<Pages> Seed() override {
    if (absl::StatusOr<Pages> seed = seed_ ? seed_->DuplicateSeed() : absl::NotFoundError("");
        seed.ok())
      return seed;
    if (grant_.hold.session->inherited())
      return absl::FailedPreconditionError("its descriptor is the parent's to fetch");
    // A pool's buffer is asked for at each frame, so its descriptor is worth keeping.
    if (grant_.in_pool) {
      TB_ASSIGN_OR_RETURN(const int fd, Fd());
      return Pages::SeedOf(fd, /*dont_fork=*/true);
    }
    TB_ASSIGN_OR_RETURN(const std::shared_ptr<UniqueFd> fd, Fetch());
    return Pages::SeedOf(fd->get(), grant_.options.dont_fork);
  }

 private:
  absl::StatusOr<std::shared_ptr<UniqueFd>> Fetch() const {
    TB_ASSIGN_OR_RETURN(std::vector<UniqueFd> fds,
                        grant_.hold.session->Fetch(grant_.hold.id, {grant_.message.id()}));
    return std::make_shared<UniqueFd>(std::move(fds[0]));
  }

  const BufferGrant& grant_;
  const std::shared_ptr<std::byte> mapping_;
  const std::shared_ptr<Pages> seed_;
  std::unique_ptr<KeptFd> kept_;
  FirstUse<UniqueFd> fetched_;
};

}  // namespace

void KeepSeeds() { keeps_seeds = true; }

OpenedMemory OpenMemfdMemory(const BufferGrant& grant, UniqueFd fd) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> mapping, MapOnHost(grant, fd.get()));
  return std::make_unique<MemfdMemory>(grant, std::move(mapping), std::move(fd));
}

}  // namespace tensorbroker::internal

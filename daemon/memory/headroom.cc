#include "daemon/memory/headroom.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "daemon/memory/shortage.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr uint64_t kCgroupReserve = 16 << 20;
constexpr uint64_t kLastReserve = 8 << 20;  // Of the machine or a cgroup, which nothing may take.

// Measuring takes longer than a small call. So a measurement is trusted for a while, as long as
// only a small share of the room that it showed has been taken.
constexpr absl::Duration kTrustForBuffers = absl::Milliseconds(20);
constexpr absl::Duration kTrustForDaemon = absl::Seconds(1);
constexpr uint64_t kTrustedShare = 8;

uint64_t Less(uint64_t bytes, uint64_t less) { return bytes - std::min(bytes, less); }

}  // namespace

absl::StatusOr<Registration> Headroom::Claim(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  TB_RETURN_IF_ERROR(Take(bytes, {keep_free_bytes_, kCgroupReserve}, kTrustForBuffers));
  uncommitted_ += bytes;
  return Registration([this, bytes] {
    const std::lock_guard ending(mutex_);
    uncommitted_ -= bytes;
  });
}

Registration Headroom::Promise(uint64_t bytes) {
  promised_ += bytes;
  return Registration([this, bytes] { promised_ -= bytes; });
}

absl::Status Headroom::ClaimForDaemon(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  return Take(bytes, {std::min(keep_free_bytes_, kLastReserve), kLastReserve}, kTrustForDaemon);
}

absl::Status Headroom::Take(uint64_t bytes, FreeMemory reserve, absl::Duration trust) {
  const auto on_machine = [&] { return Less(free_.machine_bytes, reserve.machine_bytes); };
  const auto in_cgroup = [&] { return Less(free_.cgroup_bytes, reserve.cgroup_bytes); };
  if (absl::Nanoseconds(NowNanos() - measured_at_) > trust ||
      taken_ + bytes > std::min(on_machine(), in_cgroup()) / kTrustedShare) {
    Measure();
  }
  if (bytes > on_machine()) {
    return ShortageError(absl::StrFormat(
        "%s more would leave the machine less than %s of free memory (it has %s); release "
        "buffers, end other programs, or lower keep_free_mib in the daemon's config",
        FormatBytes(bytes), FormatBytes(reserve.machine_bytes), FormatBytes(free_.machine_bytes)));
  }
  if (bytes > in_cgroup()) {
    return ShortageError(absl::StrFormat(
        "%s more would leave less than %s free under the daemon's cgroup limit (it has %s); "
        "release buffers, or raise that limit (MemoryMax=)",
        FormatBytes(bytes), FormatBytes(reserve.cgroup_bytes), FormatBytes(free_.cgroup_bytes)));
  }
  free_.machine_bytes -= bytes;
  free_.cgroup_bytes -= bytes;
  taken_ += bytes;
  return absl::OkStatus();
}

// A measurement shows an unknown part of the open claims, so it only bounds what will be left.
void Headroom::Measure() {
  const FreeMemory now = measure_();
  for (const auto part : {&FreeMemory::machine_bytes, &FreeMemory::cgroup_bytes}) {
    const uint64_t unpromised = Less(now.*part, promised_);
    free_.*part = std::clamp(free_.*part, Less(unpromised, uncommitted_), unpromised);
  }
  measured_at_ = NowNanos();
  taken_ = 0;
}

}  // namespace tensorbroker::daemon

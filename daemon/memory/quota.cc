#include "daemon/memory/quota.h"

#include "absl/strings/str_format.h"
#include "daemon/memory/shortage.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// Its socket, its pidfd and its gRPC connection.
constexpr uint64_t kDescriptorsOfClient = 3;

bool Exceeds(uint64_t spent, uint64_t more, uint64_t limit) {
  return more > 0 && (more > limit || spent > limit - more);
}

absl::Status CheckBytes(uint64_t spent, uint64_t more, uint64_t limit, std::string_view budget,
                        std::string_view setting, const Shortage& shortage) {
  if (!Exceeds(spent, more, limit)) return absl::OkStatus();
  return ShortageError(absl::StrFormat("%s more would pass %s of %s, with %s in use; release "
                                       "buffers, or raise %s in the daemon's "
                                       "config",
                                       FormatBytes(more), std::string(budget), FormatBytes(limit),
                                       FormatBytes(spent), std::string(setting)),
                       shortage);
}

// No setting can raise this limit, so the error offers none.
absl::Status CheckGpuSize(uint64_t spent, const Demand& demand) {
  if (!Exceeds(spent, demand.bytes, demand.gpu_size)) return absl::OkStatus();
  return ShortageError(
      absl::StrFormat(
          "%s more would not fit in the %s of the GPU of %s, with %s in use; release buffers",
          FormatBytes(demand.bytes), FormatBytes(demand.gpu_size), Quote(demand.memory),
          FormatBytes(spent)),
      {.kind = demand.memory});
}

absl::Status CheckCount(uid_t uid, uint64_t spent, uint64_t more, uint64_t limit,
                        const char* what) {
  if (!Exceeds(spent, more, limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("uid %d has %d %s and asks for %d more, past its limit of %d; raise "
                      "each_user.%s in the daemon's config",
                      uid, spent, what, more, limit, what));
}

template <typename Key>
Quota::Spent SpentBy(const std::map<Key, Quota::Spent>& accounts, const Key& key) {
  const auto found = accounts.find(key);
  return found == accounts.end() ? Quota::Spent{} : found->second;
}

// Says whether anything is left in the account.
bool AddTo(Quota::Spent& spent, const Demand& demand, int sign) {
  spent.bytes += sign * demand.bytes;
  spent.objects += sign * demand.objects;
  spent.clients += sign * demand.clients;
  return (spent.bytes | spent.objects | spent.clients) != 0;
}

}  // namespace

void Refund::operator()(Demand* demand) const {
  const std::unique_ptr<Demand> owned(demand);
  const std::lock_guard lock(quota->mutex_);
  quota->Book(*demand, -1);
}

absl::StatusOr<Charge> Quota::Reserve(Demand demand) {
  const std::lock_guard lock(mutex_);
  TB_RETURN_IF_ERROR(Check(demand));
  Book(demand, 1);
  return Charge(new Demand(std::move(demand)), Refund{this});
}

bool Quota::HasRoom(const Demand& demand) const {
  const std::lock_guard lock(mutex_);
  return Check(demand).ok();
}

uint64_t Quota::RoomFor(uid_t uid) const {
  const auto left = [](uint64_t budget, const Spent& spent) {
    return budget - std::min(budget, spent.bytes);
  };
  const std::lock_guard lock(mutex_);
  return std::min(left(limits_.bytes, spent_.total),
                  left(limits_.Of(uid).bytes, SpentBy(spent_.by_user, uid)));
}

Charge Quota::Force(Demand demand) {
  const std::lock_guard lock(mutex_);
  Book(demand, 1);
  return Charge(new Demand(std::move(demand)), Refund{this});
}

void Quota::Lower(Charge& charge, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  Book(*charge, -1);
  charge->bytes = bytes;
  Book(*charge, 1);
}

Quota::Accounts Quota::spent() const {
  const std::lock_guard lock(mutex_);
  return spent_;
}

absl::Status Quota::Check(const Demand& demand) const {
  const Spent& total = spent_.total;
  const Spent user = SpentBy(spent_.by_user, demand.uid);
  const UserLimits& allowed = limits_.Of(demand.uid);
  const bool on_gpu = demand.gpu_size != 0;
  TB_RETURN_IF_ERROR(CheckBytes(total.bytes, on_gpu ? 0 : demand.bytes, limits_.bytes,
                                "the daemon's budget", "budget_mib", {}));
  const uint64_t of_kind = limits_.BytesOf(demand.memory, demand.gpu_size);
  if (on_gpu && of_kind == demand.gpu_size) {
    TB_RETURN_IF_ERROR(CheckGpuSize(SpentBy(spent_.by_memory, demand.memory).bytes, demand));
  }
  TB_RETURN_IF_ERROR(CheckBytes(SpentBy(spent_.by_memory, demand.memory).bytes, demand.bytes,
                                of_kind, absl::StrFormat("the budget for %s", Quote(demand.memory)),
                                "memory.budget_mib", {.kind = demand.memory}));
  // A user may have its budget on the host, and as much again on the discrete GPUs.
  TB_RETURN_IF_ERROR(CheckBytes(
      on_gpu ? SpentBy(spent_.on_gpus_by_user, demand.uid).bytes : user.bytes, demand.bytes,
      allowed.bytes, absl::StrFormat("uid %d's budget", demand.uid), "each_user.budget_mib",
      {.payer = demand.uid, .kind = on_gpu ? demand.memory : ""}));
  TB_RETURN_IF_ERROR(
      CheckCount(demand.uid, user.objects, demand.objects, allowed.buffers, "buffers"));
  TB_RETURN_IF_ERROR(
      CheckCount(demand.uid, user.clients, demand.clients, allowed.clients, "clients"));
  if (Exceeds(total.objects + kDescriptorsOfClient * total.clients,
              demand.objects + kDescriptorsOfClient * demand.clients, limits_.descriptors)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the daemon has no more of the %d descriptors that its limit on open files (RLIMIT_NOFILE) "
        "leaves for buffers and clients; raise LimitNOFILE=",
        limits_.descriptors));
  }
  return absl::OkStatus();
}

void Quota::Book(const Demand& demand, int sign) {
  Demand on_host{.bytes = demand.bytes, .objects = demand.objects, .clients = demand.clients};
  if (demand.gpu_size != 0) {
    on_host.bytes = 0;
    spent_.gpu_sizes[demand.memory] = demand.gpu_size;
    if (!AddTo(spent_.on_gpus_by_user[demand.uid], demand, sign))
      spent_.on_gpus_by_user.erase(demand.uid);
  }
  AddTo(spent_.total, on_host, sign);
  if (!AddTo(spent_.by_user[demand.uid], on_host, sign)) spent_.by_user.erase(demand.uid);
  if (!demand.memory.empty() && !AddTo(spent_.by_memory[demand.memory], demand, sign)) {
    spent_.by_memory.erase(demand.memory);
  }
}

}  // namespace tensorbroker::daemon

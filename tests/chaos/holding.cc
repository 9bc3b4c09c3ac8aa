// Buffers under chaos: allocating, tickets, names, and holding on to what they give.

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {
namespace {

// A buffer is only bound to the name that its stamp leaves as a remainder.
constexpr uint64_t kNames = 8;
constexpr uint64_t kLastingNames = 4;  // The first ones are bound again, but never unbound.
constexpr size_t kMostBuffersHeld = 6;
constexpr absl::Duration kTicketLifetime = absl::Seconds(2);

std::string NameFor(uint64_t stamp) { return absl::StrCat("name", stamp % kNames); }

struct HeldBuffer {
  Tensor tensor;
  uint64_t stamp;
};

HeldBuffer AllocateStamped(const Client& client, uint32_t size, uint64_t stamp) {
  Tensor tensor = Must(client.CreateTensor(test::Bytes(size)));
  const Mapping fresh = Must(tensor.Map(MapMode::kRead));
  const auto* const words = reinterpret_cast<const uint64_t*>(fresh.data());
  Require(std::count(words, words + size / 8, 0) == size / 8, "a new buffer is not zeroed");
  test::Stamp(tensor, stamp);
  return {std::move(tensor), stamp};
}

class Holder {
 public:
  explicit Holder(Shift& shift) : shift_(shift), client_(shift.client), dice_(shift.dice) {}

  void Run() {
    Allocate();  // The first is held for the whole life of the process.
    while (shift_.Next()) {
      Step();
      if (held_.size() > kMostBuffersHeld) Release(1 + dice_.Below(kMostBuffersHeld));
      shift_.Rest(4000);
    }
    while (!held_.empty()) {
      Share(held_.back());  // It fails if the daemon has forgotten the hold.
      Release(held_.size() - 1);
    }
  }

 private:
  void Step() {
    const HeldBuffer& some = held_[dice_.Below(held_.size())];
    const uint32_t roll = dice_.Below(16);
    if (roll < 4) return Allocate();
    if (roll < 7) return Share(some);
    if (roll < 11) return Redeem();
    if (roll < 13) return Bind(some);
    if (roll < 15) return Open(dice_.Below(kNames));
    const absl::Status unbound =
        client_.Unbind(NameFor(kLastingNames + dice_.Below(kNames - kLastingNames)));
    if (!absl::IsNotFound(unbound)) Must(unbound);
  }

  void Allocate() {
    const bool huge = dice_.OneIn(24);
    held_.push_back(AllocateStamped(client_, huge ? 2 << 20 : 8 << dice_.Below(14), dice_.Any()));
    if (huge) shift_.arena.Count(kHuge);
    shift_.arena.Count(kAllocated);
  }

  void Share(const HeldBuffer& buffer) {
    PostedTicket ticket{.stamp = buffer.stamp,
                        .good_until = MonotonicNanos() + absl::ToInt64Nanoseconds(kTicketLifetime)};
    Must(buffer.tensor.Share(Access::kRead, kTicketLifetime))
        .copy(ticket.text.data(), ticket.text.size() - 1);
    shift_.arena.Post(ticket);
  }

  void Redeem() {
    const std::optional<PostedTicket> ticket = shift_.arena.Collect();
    if (!ticket) return;
    absl::StatusOr<Tensor> tensor = client_.Redeem(ticket->text.data());
    if (absl::IsNotFound(tensor.status()) && MonotonicNanos() >= ticket->good_until) return;
    Require(Keep(Must(std::move(tensor))) == ticket->stamp, "a ticket gave another buffer");
    if (dice_.OneIn(4)) {
      Require(absl::IsNotFound(client_.Redeem(ticket->text.data()).status()),
              "a ticket was not refused the second time");
    }
    shift_.arena.Count(kRedeemed);
  }

  void Bind(const HeldBuffer& buffer) {
    NoteGeneration(buffer.stamp % kNames, Must(buffer.tensor.Bind(NameFor(buffer.stamp))));
    shift_.arena.Count(kBound);
  }

  void Open(uint64_t name) {
    absl::StatusOr<Tensor> tensor = client_.Open(NameFor(name));
    if (name >= kLastingNames && absl::IsNotFound(tensor.status())) return;
    Require(Keep(Must(tensor)) % kNames == name, NameFor(name), " gave another name's buffer");
    NoteGeneration(name, tensor->generation());
    shift_.arena.Count(kOpened);
  }

  void NoteGeneration(uint64_t name, uint64_t generation) {
    Require(std::exchange(generations_[name], generation) <= generation, NameFor(name),
            " went back to an earlier generation");
  }

  uint64_t Keep(Tensor tensor) {
    const uint64_t stamp = test::StampOf(tensor);
    held_.push_back({std::move(tensor), stamp});
    return stamp;
  }

  void Release(size_t index) {
    Require(test::StampOf(held_[index].tensor) == held_[index].stamp, "a held buffer has changed");
    held_[index] = held_.back();
    held_.pop_back();
    shift_.arena.Count(kRechecked);
  }

  Shift& shift_;
  const Client& client_;
  Dice& dice_;
  std::vector<HeldBuffer> held_;
  std::array<uint64_t, kNames> generations_{};
};

}  // namespace

void HoldBuffers(Shift& shift) {
  while (shift.arena.scores().no_store && shift.Next()) shift.Rest(10000);
  Holder(shift).Run();
}

void BindLastingNames(const Client& client) {
  for (uint64_t name = 0; name < kLastingNames; ++name) {
    Must(AllocateStamped(client, 4096, name).tensor.Bind(NameFor(name)));
  }
}

void UnbindEveryName(const Client& client) {
  for (const ListEntry& entry : Must(client.ListNames())) Must(client.Unbind(entry.name));
}

}  // namespace tensorbroker::chaos

#include "client/src/session/spares.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "client/src/session/session.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// What each of these releases is declared before the lock, and so goes after it.

void Spares::Keep(StorageRef storage, uint64_t hold) {
  Spare spare = {std::move(storage), hold, Deadline::After(absl::Milliseconds(500))};
  const std::lock_guard lock(mutex_);
  session_.TickBy(hold, spare.end);
  std::swap(*std::ranges::min_element(shelf_, {}, &Spare::end), spare);
}

StorageRef Spares::Take(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  for (Spare& spare : shelf_) {
    if (spare.storage && spare.storage->layout() == layout) return std::exchange(spare, {}).storage;
  }
  return {};
}

bool Spares::Clear() {
  Shelf released;
  const std::lock_guard lock(mutex_);
  released.swap(shelf_);
  return std::ranges::any_of(released, [](const Spare& each) { return each.hold != 0; });
}

void Spares::Tick() {
  Shelf released;
  const std::lock_guard lock(mutex_);
  for (size_t index = 0; index < shelf_.size(); ++index) {
    if (shelf_[index].end.passed()) {
      std::swap(shelf_[index], released[index]);
    } else {
      session_.TickBy(shelf_[index].hold, shelf_[index].end);
    }
  }
}

}  // namespace tensorbroker::internal

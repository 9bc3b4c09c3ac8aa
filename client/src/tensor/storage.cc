#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

void StorageRef::AddRef(Storage* storage) noexcept {
  storage->references_.fetch_add(1, std::memory_order_relaxed);
}

void StorageRef::DropRef(Storage* storage) noexcept {
  // Nobody can copy the only reference while it goes, so that needs no locked instruction.
  if (storage->unique() || storage->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    storage->OnLastRef();
  }
}

}  // namespace tensorbroker::internal

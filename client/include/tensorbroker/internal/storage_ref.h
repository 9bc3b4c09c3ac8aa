// Not API. The counted reference inside every handle, and the few fields of a storage that inline
// code reads without a call into the library.

#ifndef TENSORBROKER_INTERNAL_STORAGE_REF_H_
#define TENSORBROKER_INTERNAL_STORAGE_REF_H_

#include <atomic>
#include <cstddef>
#include <utility>

#include "absl/types/span.h"

namespace tensorbroker::internal {

class Storage;

class StorageBase {
 public:
  StorageBase(const StorageBase&) = delete;
  StorageBase& operator=(const StorageBase&) = delete;

  // Whether the caller's reference is the only one.
  bool unique() const { return references_.load(std::memory_order_acquire) == 1; }

 protected:
  StorageBase() = default;
  ~StorageBase() = default;

  // Runs when the last reference has gone.
  virtual void OnLastRef() noexcept = 0;

  std::atomic<size_t> references_ = 1;
  // A fast path to the first buffer, set if the CPU may use it with no check, wait or cache sync.
  // Otherwise the pointer is null, and access goes through the library.
  std::byte* plain_data_ = nullptr;
  size_t plain_size_ = 0;
  std::atomic<bool> plain_writable_ = false;

 private:
  friend class StorageRef;
};

class StorageRef {
 public:
  StorageRef() = default;

  // Takes over a reference that has been counted already, such as a new Storage's first.
  explicit StorageRef(StorageBase* storage) : storage_(storage) {}

  StorageRef(const StorageRef& other) : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->references_.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(other.release()) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() { Drop(storage_); }

  void reset() { Drop(release()); }
  StorageBase* release() { return std::exchange(storage_, nullptr); }

  // Templates, since only the library knows what a Storage is.
  template <typename T = Storage>
  T* get() const {
    return static_cast<T*>(storage_);
  }
  template <typename T = Storage>
  T* operator->() const {
    return get<T>();
  }
  explicit operator bool() const { return storage_ != nullptr; }

  // Whether plain() may be used, to read or also to write.
  bool IsPlain(bool writes) const {
    return storage_ != nullptr && storage_->plain_data_ != nullptr &&
           (!writes || storage_->plain_writable_.load(std::memory_order_relaxed));
  }
  absl::Span<std::byte> plain() const { return {storage_->plain_data_, storage_->plain_size_}; }

 private:
  static void Drop(StorageBase* storage) {
    if (storage == nullptr) return;
    // Nobody can copy the only reference while it goes, so that needs no locked instruction.
    if (storage->unique() || storage->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      storage->OnLastRef();
    }
  }

  StorageBase* storage_ = nullptr;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_INTERNAL_STORAGE_REF_H_

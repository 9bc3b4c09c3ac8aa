// Not API. The counted reference inside every handle; it is here so that it can be inlined.

#ifndef TENSORBROKER_INTERNAL_STORAGE_REF_H_
#define TENSORBROKER_INTERNAL_STORAGE_REF_H_

#include <atomic>
#include <concepts>
#include <cstddef>
#include <utility>

namespace tensorbroker::internal {

class Storage;

class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  // Whether the caller's reference is the only one.
  bool unique() const { return count_.load(std::memory_order_acquire) == 1; }

 protected:
  // Runs with the count at 0. An override may keep the object, to be referred to again.
  virtual void OnLastRef() { delete this; }

 private:
  friend class StorageRef;

  void AddRef() { count_.fetch_add(1, std::memory_order_relaxed); }

  void DropRef() {
    // Nobody can copy the only reference while it goes, so it needs no locked instruction.
    if (unique()) {
      count_.store(0, std::memory_order_relaxed);
    } else if (count_.fetch_sub(1, std::memory_order_acq_rel) != 1) {
      return;
    }
    OnLastRef();
  }

  std::atomic<size_t> count_ = 0;
};

// Its templates put off the need for Storage's definition, which is private, until they are used.
class StorageRef {
 public:
  StorageRef() = default;

  // Adds a reference. `storage` has none yet, or the caller holds one.
  template <std::derived_from<Storage> T>
  explicit StorageRef(T* storage) : counted_(storage) {
    if (counted_ != nullptr) counted_->AddRef();
  }

  // The first reference, which needs no locked instruction.
  template <std::derived_from<Storage> T>
  static StorageRef First(T* storage) {
    StorageRef first;
    first.counted_ = storage;
    first.counted_->count_.store(1, std::memory_order_relaxed);
    return first;
  }

  StorageRef(const StorageRef& other) : counted_(other.counted_) {
    if (counted_ != nullptr) counted_->AddRef();
  }
  StorageRef(StorageRef&& other) noexcept : counted_(std::exchange(other.counted_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(counted_, other.counted_);
    return *this;
  }
  ~StorageRef() { reset(); }

  void reset() {
    if (counted_ != nullptr) std::exchange(counted_, nullptr)->DropRef();
  }

  // If this is the only reference, drops it and leaves what OnLastRef would do to the caller.
  bool ReclaimIfUnique() {
    if (!counted_->unique()) return false;
    std::exchange(counted_, nullptr)->count_.store(0, std::memory_order_relaxed);
    return true;
  }

  template <typename T = Storage>
  T* get() const {
    return static_cast<T*>(counted_);
  }
  template <typename T = Storage>
  T* operator->() const {
    return get<T>();
  }
  explicit operator bool() const { return counted_ != nullptr; }

 private:
  RefCounted* counted_ = nullptr;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_INTERNAL_STORAGE_REF_H_

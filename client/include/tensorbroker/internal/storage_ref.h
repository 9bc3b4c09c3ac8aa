// Not API. The counted reference inside every handle. Moving one, and dropping an empty one, are
// inline; the count itself is the library's business.

#ifndef TENSORBROKER_INTERNAL_STORAGE_REF_H_
#define TENSORBROKER_INTERNAL_STORAGE_REF_H_

#include <utility>

#include "tensorbroker/export.h"

namespace tensorbroker::internal {

class Storage;

class StorageRef {
 public:
  StorageRef() = default;

  // Takes over a reference that has been counted already, such as a new Storage's first.
  explicit StorageRef(Storage* storage) : storage_(storage) {}

  StorageRef(const StorageRef& other) : storage_(other.storage_) {
    if (storage_ != nullptr) AddRef(storage_);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(other.release()) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() { reset(); }

  void reset() {
    if (storage_ != nullptr) DropRef(release());
  }
  Storage* release() { return std::exchange(storage_, nullptr); }

  Storage* get() const { return storage_; }
  Storage* operator->() const { return storage_; }
  explicit operator bool() const { return storage_ != nullptr; }

 private:
  TENSORBROKER_EXPORT static void AddRef(Storage* storage) noexcept;
  TENSORBROKER_EXPORT static void DropRef(Storage* storage) noexcept;

  Storage* storage_ = nullptr;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_INTERNAL_STORAGE_REF_H_

// For the integrations: each buffer's import into one device, made once.

#ifndef TENSORBROKER_CLIENT_IMPORT_CACHE_H_
#define TENSORBROKER_CLIENT_IMPORT_CACHE_H_

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "shm/os/per_process.h"
#include "shm/status_macros.h"
#include "tensorbroker/shared_buffer.h"

namespace tensorbroker::internal {

// An import is dropped with its buffer or with this cache, whichever goes first. SharedBuffer's own
// cache would keep it after its device had been destroyed. Thread-safe.
template <typename Import>
class ImportCache {
 public:
  using Result = absl::StatusOr<std::shared_ptr<Import>>;

  Result Get(const SharedBuffer& buffer, absl::FunctionRef<Result()> make) const {
    const std::shared_ptr<Table>& table = owner_.get().table;
    const auto enter = [&]() -> absl::StatusOr<std::shared_ptr<Entry>> {
      TB_ASSIGN_OR_RETURN(std::shared_ptr<Import> import, make());
      return std::make_shared<Entry>(table, std::move(import));
    };
    TB_ASSIGN_OR_RETURN(const std::shared_ptr<Entry> entry,
                        buffer.Cached<Entry>(table.get(), enter));
    const std::lock_guard lock(table->mutex);
    return table->imports.at(entry.get());
  }

 private:
  struct Table {
    std::mutex mutex;
    std::map<const void*, std::shared_ptr<Import>> imports;  // By Entry.
  };

  // The buffer owns it. It keeps the table, so that no later cache has the same key.
  class Entry {
   public:
    Entry(std::shared_ptr<Table> table, std::shared_ptr<Import> import) : table_(std::move(table)) {
      const std::lock_guard lock(table_->mutex);
      table_->imports.emplace(this, std::move(import));
    }
    ~Entry() {
      const std::lock_guard lock(table_->mutex);
      table_->imports.erase(this);
    }

   private:
    const std::shared_ptr<Table> table_;
  };

  // Empties the table when the cache goes.
  struct Owner {
    ~Owner() {
      const std::lock_guard lock(table->mutex);
      table->imports.clear();
    }

    const std::shared_ptr<Table> table = std::make_shared<Table>();
  };

  mutable PerProcess<Owner> owner_;  // A forked child leaves its parent's imports alone.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_IMPORT_CACHE_H_

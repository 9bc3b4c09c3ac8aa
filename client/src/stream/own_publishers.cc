#include "client/src/stream/own_publishers.h"

#include <map>
#include <mutex>
#include <utility>

#include "client/src/fork.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

namespace {

struct OwnPublishers {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<PublisherCore>> by_name;
};

OwnPublishers& TheOwnPublishers() { return ProcessSingleton<OwnPublishers>(); }

}  // namespace

std::shared_ptr<PublisherCore> FindOwnPublisher(const std::string& runtime_dir,
                                                std::string_view name) {
  OwnPublishers& own = TheOwnPublishers();
  const std::lock_guard lock(own.mutex);
  const auto found = own.by_name.find({runtime_dir, std::string(name)});
  return found == own.by_name.end() ? nullptr : found->second.lock();
}

void RememberOwnPublisher(const std::string& runtime_dir, std::string_view name,
                          std::weak_ptr<PublisherCore> publisher) {
  OwnPublishers& own = TheOwnPublishers();
  const std::lock_guard lock(own.mutex);
  std::erase_if(own.by_name, [](const auto& entry) { return entry.second.expired(); });
  own.by_name[{runtime_dir, std::string(name)}] = std::move(publisher);
}

}  // namespace tensorbroker::internal

// This process's publishers, by name. A program may create a stream again when it sees that its
// publisher is orphaned, and must not then be refused because that one has just healed.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_OWN_PUBLISHERS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_OWN_PUBLISHERS_H_

#include <memory>
#include <string>
#include <string_view>

namespace tensorbroker::internal {

class PublisherCore;

// The last one that was remembered for this daemon's directory and name, or null.
std::shared_ptr<PublisherCore> FindOwnPublisher(const std::string& runtime_dir,
                                                std::string_view name);
void RememberOwnPublisher(const std::string& runtime_dir, std::string_view name,
                          std::weak_ptr<PublisherCore> publisher);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_OWN_PUBLISHERS_H_

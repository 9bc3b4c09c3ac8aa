// The Admin service's listings.

#ifndef TENSORBROKER_DAEMON_SERVICES_REPORTS_H_
#define TENSORBROKER_DAEMON_SERVICES_REPORTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::daemon {

struct ServiceReading;

// Over a shorter time, a rate would mostly be noise.
inline constexpr double kLeastSampleSeconds = 0.5;

inline double SecondsSince(int64_t nanos) { return static_cast<double>(NowNanos() - nanos) / 1e9; }

// reports.cc. How much of its size is in huge pages.
uint64_t HugePageBytes(const v1::ObjectRecord& object);
// Each of these buffers, with its holders.
std::map<ObjectId, v1::BufferInfo> ReportBuffers(const Ledger& ledger,
                                                 const std::vector<ObjectId>& ids,
                                                 bool with_layouts);
v1::NameInfo ReportName(const Ledger& ledger, const v1::NameRecord& name);
v1::ClientInfo ReportClient(const Ledger& ledger, const v1::ClientRecord& client);

// service_report.cc. `name` has a worker or a caller.
v1::ServiceInfo ReportService(const Ledger& ledger, const std::string& name,
                              const ServiceReading& reading);

// stream_report.cc. It works out rates from one listing to a later one, so an idle daemon need not
// wake up to sample.
class StreamReporter {
 public:
  explicit StreamReporter(const ObjectManager& object_manager) : object_manager_(object_manager) {}

  absl::StatusOr<v1::StreamInfo> Report(const Ledger& ledger, const v1::StreamRecord& stream);

  // Forgets the streams and subscribers that have gone.
  void Prune(const Ledger& ledger);

 private:
  struct Sample {
    int64_t time;
    uint64_t count = 0;
    double rate = 0;
  };

  // `counter` is the board or seat that `count` was read from, and `first_count` what it began
  // with.
  double Rate(const Ledger& ledger, ObjectId counter, uint64_t first_count, uint64_t count);

  const ObjectManager& object_manager_;
  std::map<ObjectId, Sample> samples_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_REPORTS_H_

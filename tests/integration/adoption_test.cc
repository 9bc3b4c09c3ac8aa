// AdoptStream with pools that no publisher could have had.

#include <fcntl.h>
#include <sys/mman.h>

#include <optional>
#include <set>
#include <vector>

#include "shm/stream/board.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

// The daemon is this user, since it adopts only its own user's memory.
class AdoptionTest : public DaemonTest {
 protected:
  AdoptionTest() : DaemonTest({.as_root = true}) {}

  // Each pool has three slots of two buffers, by these ids. Those in `imported` were imported.
  absl::Status Adopt(const std::vector<std::vector<uint64_t>>& pools,
                     const std::set<uint64_t>& imported = {}) {
    const stream::Geometry geometry = Must(stream::Geometry::Create(1, 1, 3));
    const Layout layout = Must(Layout::Create(
        {.tensors = {Bytes(8), {.dtype = DType::kUint8, .shape = {8}, .buffer = 1}}}));
    v1::AdoptStreamRequest request;
    request.set_hold(++hold_);
    request.set_offer(hold_);
    request.set_id(1);
    *request.mutable_stream() = StreamRequest(hold_, "s", 8, geometry);
    std::set<uint64_t> ids;
    for (const std::vector<uint64_t>& listed : pools) {
      v1::Pool& pool = *request.add_pools();
      pool.set_first_generation(request.pools_size());
      pool.set_generation(request.pools_size());
      *pool.mutable_layout() = ToProto(layout);
      for (const uint64_t id : listed) {
        v1::Buffer& buffer = *pool.add_buffers();
        buffer.set_id(id);
        buffer.set_memory("shm");
        buffer.mutable_backing()->set_imported(imported.count(id));
        ids.insert(id);
      }
    }
    std::vector<uint64_t> sizes(1 + ids.size(), 8);
    sizes[0] = stream::Board::SizeFor(geometry);
    Offer(sizes);
    return raw_->Call(&BrokerStub::AdoptStream, request).status();
  }

  void Offer(const std::vector<uint64_t>& sizes) {
    std::vector<UniqueFd> files;
    std::vector<int> fds;
    for (const uint64_t size : sizes) {
      fds.push_back(files.emplace_back(memfd_create("old", MFD_CLOEXEC | MFD_ALLOW_SEALING)).get());
      ASSERT_EQ(ftruncate(fds.back(), static_cast<off_t>(size)), 0);
      ASSERT_EQ(fcntl(fds.back(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), 0);
    }
    v1::ClientPacket packet;
    packet.mutable_offer()->set_serial(hold_);
    packet.mutable_offer()->set_id(hold_);
    Must(SendPacket(raw_->socket(), packet.SerializeAsString(), fds));
    ASSERT_TRUE(ReadPacket(raw_->socket()).first.has_fetched());
  }

  std::optional<RawClient> raw_{std::in_place};
  uint64_t hold_ = 0;
};

TEST_F(AdoptionTest, PoolsShareWholeSlotsInTheirOwnPlacesOrNothing) {
  const std::vector<uint64_t> first = {0, 1, 2, 3, 4, 5};
  for (const std::vector<uint64_t>& second : std::vector<std::vector<uint64_t>>{{0, 6, 2, 3, 4, 5},
                                                                                {6, 1, 2, 3, 4, 5},
                                                                                {2, 3, 0, 1, 4, 5},
                                                                                {1, 0, 2, 3, 4, 5},
                                                                                {6, 6, 2, 3, 4, 5},
                                                                                {6, 7, 6, 7, 4, 5},
                                                                                {0, 1, 2, 3, 4}}) {
    EXPECT_ERROR(Adopt({first, second}), kInvalidArgument, "do not match");
  }
  EXPECT_ERROR(Adopt({first}, /*imported=*/{1}), kInvalidArgument, "do not match");

  ASSERT_OK(Adopt({first, {6, 7, 2, 3, 4, 5}}));
  v1::KeepFrameRequest keep;
  keep.set_hold(hold_ + 1);
  keep.set_attachment(hold_);
  keep.set_generation(1);
  EXPECT_EQ(Must(raw_->Call(&BrokerStub::KeepFrame, keep)).generation(), 2);
  raw_->Release(hold_);
  raw_->Release(hold_ + 1);
  raw_.reset();  // That withdraws its offer.
}

}  // namespace
}  // namespace tensorbroker::test

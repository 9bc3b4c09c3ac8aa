// AdoptStream with blocks that no publisher could have had.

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

  struct Placed {
    uint64_t id;
    uint32_t first_slot;
    uint32_t count = 1;
    bool retired = false;
  };

  // The board has three slots, of 8 bytes.
  absl::Status Adopt(const std::vector<Placed>& blocks) {
    const stream::Geometry geometry = Must(stream::Geometry::Create(1, 1, 3));
    v1::AdoptStreamRequest request;
    request.set_hold(++hold_);
    request.set_offer(hold_);
    request.set_id(1);
    *request.mutable_stream() = StreamRequest(hold_, "s", 8, geometry);
    std::vector<uint64_t> sizes = {stream::Board::SizeFor(geometry)};
    for (const Placed& placed : blocks) {
      v1::Block& block = *request.add_blocks();
      block.set_id(placed.id);
      block.set_first_slot(placed.first_slot);
      block.set_count(placed.count);
      block.set_retired(placed.retired);
      block.set_layout(request.stream().layout().SerializeAsString());
      block.add_buffers()->set_memory("shm");
      sizes.push_back(8);
    }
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

TEST_F(AdoptionTest, BlocksMustBeOnTheBoardInOrderAndEachSlotMayHaveOneThatIsActive) {
  for (const std::vector<Placed>& blocks : std::vector<std::vector<Placed>>{{{1, 3}},
                                                                            {{1, 0, 0}},
                                                                            {{1, 2, 2}},
                                                                            {{1, UINT32_MAX, 2}},
                                                                            {{2, 0}, {1, 1}},
                                                                            {{1, 0}, {1, 1}},
                                                                            {{1, 0}, {2, 0}},
                                                                            {{1, 0, 2}, {2, 1}},
                                                                            {{UINT64_MAX, 0}}}) {
    EXPECT_ERROR(Adopt(blocks), kInvalidArgument, "do not match");
  }
  EXPECT_ERROR(Adopt({{1, 0, 3}}), kInvalidArgument, "should have 192");

  ASSERT_OK(Adopt({{1, 0, 1, true}, {2, 0}, {3, 1}, {4, 2}}));
  v1::KeepFrameRequest keep;
  keep.set_hold(hold_ + 1);
  keep.set_attachment(hold_);
  keep.set_block(1);
  EXPECT_EQ(Must(raw_->Call(&BrokerStub::KeepFrame, keep)).buffers_size(), 1);
  raw_->Release(hold_);
  raw_->Release(hold_ + 1);
  raw_.reset();  // That withdraws its offer.
}

}  // namespace
}  // namespace tensorbroker::test

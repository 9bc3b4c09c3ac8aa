// Descriptors that come with a call's answer, and spare the client a fetch.

#include <fcntl.h>

#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

class DeliveryTest : public DaemonTest {
 protected:
  DeliveryTest() { Must(Must(Connect().CreateTensor(Bytes(8))).Bind("n")); }

  static uint64_t OpenRaw(const RawClient& raw, uint64_t hold, bool deliver) {
    v1::OpenRequest request;
    request.set_hold(hold);
    request.set_name("n");
    request.set_deliver(deliver);
    return Must(raw.Call(&BrokerStub::Open, request)).buffers(0).id();
  }
};

TEST_F(DeliveryTest, IsThereBeforeTheAnswerAndGrantsNoMoreThanTheHold) {
  const RawClient raw;
  const uint64_t buffer = OpenRaw(raw, 7, /*deliver=*/true);
  const std::optional<Packet> packet = Must(ReceivePacket(raw.socket()));
  ASSERT_TRUE(packet.has_value());
  v1::DaemonPacket message;
  ASSERT_TRUE(message.ParseFromString(packet->bytes));
  EXPECT_EQ(message.delivered().hold(), 7);
  EXPECT_THAT(message.delivered().objects(), testing::ElementsAre(buffer));
  EXPECT_EQ(fcntl(packet->fds.at(0).get(), F_GETFL) & O_ACCMODE, O_RDONLY);
}

TEST_F(DeliveryTest, IsNotSentUnasked) {
  const RawClient raw;
  OpenRaw(raw, 1, /*deliver=*/false);
  EXPECT_FALSE(Must(ReceivePacket(raw.socket())).has_value());
}

TEST_F(DeliveryTest, ADeafClientIsSentOneAndCanFetchTheRest) {
  const RawClient raw;
  uint64_t buffer = 0;
  for (uint64_t hold = 1; hold <= 5; ++hold) buffer = OpenRaw(raw, hold, /*deliver=*/true);
  EXPECT_TRUE(Must(ReceivePacket(raw.socket())).has_value());
  EXPECT_FALSE(Must(ReceivePacket(raw.socket())).has_value());
  EXPECT_OK(raw.Fetch(5, buffer));
}

}  // namespace
}  // namespace tensorbroker::test

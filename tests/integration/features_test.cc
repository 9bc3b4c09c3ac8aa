// Feature bits: peers of different releases, and streams that need more than some of them have.

#include <string>

#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr wire::Features kNegotiation = wire::FeatureBit(v1::FEATURE_NEGOTIATION);
constexpr wire::Features kFutureFeature = wire::Features{1} << 63;

v1::Versions VersionsOf(const std::string& release, wire::Features features) {
  v1::Versions versions = wire::OwnVersions();
  versions.set_release(release);
  versions.set_features(features);
  return versions;
}

// Each has the stream "s" under hold 1.
absl::StatusOr<v1::Attachment> PublishNeeding(const RawClient& client, wire::Features needed) {
  v1::CreateStreamRequest request =
      StreamRequest(1, "s", 64, Must(stream::Geometry::Create(1, 1, 8)));
  request.set_features(needed);
  return client.Call(&BrokerStub::CreateStream, request);
}

absl::StatusOr<v1::Attachment> TakeSeat(const RawClient& client) {
  return client.Call(&BrokerStub::Subscribe, SeatRequest(1, "s", 1));
}

void ExpectRefusal(const absl::StatusOr<v1::Attachment>& result, const std::string& feature,
                   const std::string& one_release, const std::string& other_release) {
  for (const std::string& part : {feature, one_release, other_release}) {
    EXPECT_ERROR(result, kFailedPrecondition, part);
  }
}

class FeaturesTest : public DaemonTest {
 protected:
  FeaturesTest() : DaemonTest({.store_size = 128}) {}

  v1::ListClientsResponse Clients() const {
    return Must(CallAdmin(daemon_.dir(), &v1::Admin::Stub::ListClients));
  }

  const std::string own_release_ = wire::OwnVersions().release();
  const v1::Versions older_ = VersionsOf("0.0.7", 0);
  const v1::Versions newer_ = VersionsOf("8.0.0", kNegotiation);
  const v1::Versions newest_ = VersionsOf("9.0.0", kNegotiation | kFutureFeature);
};

TEST_F(FeaturesTest, EveryPeerIsWelcomeAndLearnsWhatTheDaemonHas) {
  for (const v1::Versions& versions : {older_, newest_}) {
    const v1::Welcome welcome = RawClient(versions).welcome();
    EXPECT_OK(wire::FromOutcome(welcome.outcome()));
    EXPECT_EQ(welcome.versions().wire(), 1);
    EXPECT_EQ(welcome.versions().stream_layout(), 1);
    EXPECT_EQ(welcome.versions().features(), 0b1111111);
  }
}

TEST_F(FeaturesTest, LibrarysStreamNeedsNothingAndItsSeatsSayWhatEachHas) {
  const Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  const RawClient older(older_);
  const RawClient newest(newest_);
  const v1::Attachment attachment = Must(TakeSeat(older));
  EXPECT_EQ(attachment.features(), 0);
  EXPECT_EQ(attachment.seat().features(), 0);
  EXPECT_EQ(Must(TakeSeat(newest)).seat().features(), kNegotiation | kFutureFeature);
}

TEST_F(FeaturesTest, StreamCannotNeedWhatTheDaemonOrItsCreatorLacks) {
  ExpectRefusal(PublishNeeding(RawClient(newest_), kFutureFeature), "bit 63", "9.0.0",
                own_release_);
  ExpectRefusal(PublishNeeding(RawClient(older_), kNegotiation), "negotiation", "0.0.7",
                own_release_);
  EXPECT_EQ(daemon_.Stats().streams(), 0);
}

TEST_F(FeaturesTest, JoiningTakesWhatTheStreamNeedsAndATakeoverDropsNoNeed) {
  const RawClient creator(newer_);
  const RawClient older(older_);
  const RawClient seated(newest_);
  EXPECT_EQ(Must(PublishNeeding(creator, kNegotiation)).features(), kNegotiation);
  ExpectRefusal(TakeSeat(older), "negotiation", "8.0.0", "0.0.7");
  EXPECT_EQ(Must(TakeSeat(seated)).features(), kNegotiation);
  creator.Release(1);
  ExpectRefusal(PublishNeeding(older, 0), "negotiation", "8.0.0", "0.0.7");
  EXPECT_EQ(Must(PublishNeeding(RawClient(newest_), 0)).features(), kNegotiation);
  EXPECT_EQ(daemon_.Streams().streams(0).release(), "8.0.0");
}

TEST_F(FeaturesTest, TakeoverAddsANeedOnlyIfEverySeatedSubscriberHasIt) {
  const RawClient creator(older_);
  const RawClient able(newest_);
  const RawClient unable(VersionsOf("0.0.9", 0));
  const RawClient successor(newer_);
  Must(PublishNeeding(creator, 0));
  Must(TakeSeat(able));
  Must(TakeSeat(unable));
  creator.Release(1);
  ExpectRefusal(PublishNeeding(successor, kNegotiation), "negotiation", "8.0.0", "0.0.9");
  EXPECT_EQ(daemon_.Streams().streams(0).features(), 0);
  unable.Release(1);
  EXPECT_EQ(Must(PublishNeeding(successor, kNegotiation)).features(), kNegotiation);
  ExpectRefusal(TakeSeat(unable), "negotiation", "8.0.0", "0.0.9");
}

TEST_F(FeaturesTest, KeepsOnly32BytesOfAReleaseAndNoControlCharacter) {
  const RawClient wordy(VersionsOf(std::string(3000, 'x'), 0));
  const RawClient split(VersionsOf(std::string(31, 'x') + "é", 0));
  const RawClient multiline(VersionsOf("1\n2", 0));
  const RawClient silent(VersionsOf("", 0));
  const v1::ListClientsResponse listed = Clients();
  ASSERT_EQ(listed.clients_size(), 4);
  EXPECT_EQ(listed.clients(0).release(), std::string(32, 'x'));
  EXPECT_THAT(listed.clients(1).release(), testing::StartsWith(std::string(31, 'x') + "\\"));
  EXPECT_EQ(listed.clients(2).release(), "1\\n2");
  EXPECT_EQ(listed.clients(3).release(), "unknown");
}

TEST_F(FeaturesTest, ClientsStreamsAndSeatsKeepTheirsThroughARestart) {
  RawClient creator(newer_);
  const RawClient seated(newest_);
  RawClient older(older_);
  Must(PublishNeeding(creator, kNegotiation));
  Must(TakeSeat(seated));
  for (const int signal : {SIGKILL, SIGTERM}) {
    daemon_.Kill(signal);
    daemon_.Start();
    creator.Redial();
    older.Redial();

    const v1::ListClientsResponse listed = Clients();
    ASSERT_EQ(listed.clients_size(), 3);
    EXPECT_EQ(listed.clients(0).release(), "8.0.0");
    EXPECT_EQ(listed.clients(0).features(), kNegotiation);
    const v1::StreamInfo info = daemon_.Streams().streams(0);
    EXPECT_EQ(info.release(), "8.0.0");
    EXPECT_EQ(info.features(), kNegotiation);
    EXPECT_EQ(info.subscribers(0).release(), "9.0.0");
    EXPECT_EQ(info.subscribers(0).features(), kNegotiation | kFutureFeature);
    v1::GetSeatsRequest seats;
    seats.set_hold(1);
    EXPECT_EQ(Must(creator.Call(&BrokerStub::GetSeats, seats)).seats(0).features(),
              kNegotiation | kFutureFeature);
    ExpectRefusal(TakeSeat(older), "negotiation", "8.0.0", "0.0.7");
  }
}

}  // namespace
}  // namespace tensorbroker::test

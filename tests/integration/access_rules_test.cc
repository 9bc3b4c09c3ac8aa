// The config's rules for who may use what, the admin group, and the log of refusals.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tensorbroker/service.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr uid_t kCameraUser = 61001;
constexpr uid_t kSpareCameraUser = 61002;
constexpr uid_t kViewerUser = 61003;
constexpr uid_t kSquatterUser = 61004;
constexpr gid_t kViewers = 61100;
constexpr gid_t kAdmins = 61101;
constexpr char kRules[] = R"(
  access { prefix: "camera" writers: ["61001", "61002"] readers: "@61100" }
  access { prefix: "camera/preview" readers: "*" }
  access { prefix: "model" writers: "61001" readers: "@61100" }
  access { prefix: "model/" writers: "61002" readers: "*" }
  access { prefix: "secret" readers: "root" }
  admin_group: "61101")";

class AccessRulesTest : public DaemonTest {
 protected:
  AccessRulesTest() : DaemonTest({.config = kRules, .store_size = 256, .as_root = true}) {}
  void SetUp() override { SKIP_UNLESS_ROOT(); }

  static Process StartCamera(uid_t uid = kCameraUser) {
    Process camera = Spawn("PublishUnderRules", {}, {.uid = uid});
    EXPECT_EQ(camera.ReadLine(), "ready");
    return camera;
  }
};

StreamOptions SmallStream() { return {.layout = LayoutOf(Bytes(8)), .wait = kPatience}; }

TB_ROLE(PublishUnderRules) {
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(8)));
  // A rule's lists replace these.
  const Permissions generous = {.readers = {.users = {kSquatterUser}},
                                .writers = {.users = {kSquatterUser}}};
  Must(tensor.Bind("camera/calibration", generous));
  Must(tensor.Bind("camera/preview", generous));
  Must(tensor.Bind(absl::StrCat("secret", getuid()), generous));
  Publisher publisher = Must(client.CreateStream("camera", SmallStream()));
  PublishStamped(publisher, getuid());
  Say("ready");
  Listen();
}

TB_ROLE(Squat) {
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(8)));
  const std::string rule = "writers of its access rule for \"camera\"";
  EXPECT_ERROR(client.CreateStream("camera", SmallStream()), kPermissionDenied, rule);
  EXPECT_ERROR(tensor.Bind("camera/calibration"), kPermissionDenied, rule);
  EXPECT_ERROR(tensor.Bind("camera/preview"), kPermissionDenied, rule);
  EXPECT_ERROR(client.Serve("model"), kPermissionDenied, "access rule for \"model\"");
  EXPECT_OK(tensor.Bind("came"));
  EXPECT_OK(client.Unbind("came"));
}

TEST_F(AccessRulesTest, OnlyTheWritersCreateBeforeOrAfterTheCamera) {
  EXPECT_EQ(Spawn("Squat", {}, {.uid = kSquatterUser}).Wait(), 0);
  const Process camera = StartCamera();
  EXPECT_EQ(Spawn("Squat", {}, {.uid = kSquatterUser}).Wait(), 0);
}

TB_ROLE(Pry) {
  const Client client = Connect();
  EXPECT_ERROR(client.Subscribe("camera"), kPermissionDenied, "readers of its access rule");
  EXPECT_ERROR(client.Open("camera/calibration"), kPermissionDenied, "readers of its access rule");
  EXPECT_ERROR(client.Open("secret61001", {.access = Access::kReadWrite}), kPermissionDenied,
               "readers of its access rule");
  EXPECT_ERROR(client.Unbind("camera/preview"), kPermissionDenied, "writers of its access rule");
  EXPECT_OK(client.Open("camera/preview"));
  EXPECT_EQ(Must(client.ListNames()).size(), 1);
  EXPECT_THAT(Must(client.ListStreams()), testing::IsEmpty());
}

TB_ROLE(View) {
  Subscriber frames = Must(Connect().Subscribe("camera", {.history = 1}));
  EXPECT_ERROR(Connect().Open("camera/calibration", {.access = Access::kReadWrite}),
               kPermissionDenied, "writers of its access rule");
  while (true) {
    if (const auto frame = frames.Receive(kPatience); frame.ok())
      Say(absl::StrCat(StampOf(*frame)));
  }
}

TEST_F(AccessRulesTest, TheRuleDecidesWhoReadsAndAnyWriterTakesOver) {
  Process camera = StartCamera();
  EXPECT_EQ(Spawn("Pry", {}, {.uid = kSquatterUser}).Wait(), 0);
  Process viewer = Spawn("View", {}, {.uid = kViewerUser, .groups = {kViewers}});
  EXPECT_EQ(viewer.ReadLine(), "61001");
  camera.Kill();
  const Process spare = StartCamera(kSpareCameraUser);
  EXPECT_EQ(viewer.ReadLine(), "61002");
}

TB_ROLE(ServeUnderRules) {
  Server server = Must(Connect().Serve("model"));
  Say("serving");
  Request request = Must(server.Receive(kPatience));
  Must(request.Fail(absl::NotFoundError("answered")));
  Listen();
}

TB_ROLE(CallUnderRules) {
  Caller caller = Must(Connect().CreateCaller("model"));
  EXPECT_ERROR(
      caller.Call(Must(caller.Acquire(Must(Layout::Create(LayoutOf(Bytes(8)))), kPatience)),
                  {.timeout = kPatience}),
      kNotFound, "answered");
}

TEST_F(AccessRulesTest, ReadersCallAService) {
  Process worker = Spawn("ServeUnderRules", {}, {.uid = kCameraUser});
  ASSERT_EQ(worker.ReadLine(), "serving");
  EXPECT_EQ(Spawn("CallUnderRules", {}, {.uid = kViewerUser, .groups = {kViewers}}).Wait(), 0);
}

TB_ROLE(UseAServiceByTheRuleBelowIt) {
  EXPECT_ERROR(Connect().Serve("model"), kPermissionDenied, "access rule for \"model\"");
  EXPECT_ERROR(Connect().CreateCaller("model"), kPermissionDenied, "may not call \"model\"");
}

TEST_F(AccessRulesTest, AServiceGoesByTheRuleForItsOwnName) {
  Process worker = Spawn("ServeUnderRules", {}, {.uid = kCameraUser});
  ASSERT_EQ(worker.ReadLine(), "serving");
  EXPECT_EQ(Spawn("UseAServiceByTheRuleBelowIt", {}, {.uid = kSpareCameraUser}).Wait(), 0);
  EXPECT_THAT(daemon_.Log(), testing::HasSubstr("uid 61002 may not call"));
}

TEST_F(AccessRulesTest, TheAdminGroupRemovesAnyNameAndOthersAreToldWhyNot) {
  const Process camera = StartCamera();
  const auto remove = [](std::vector<gid_t> groups) {
    return Process({ProgramPath("tbctl"), "rm", "camera/calibration", "--timeout", "60"},
                   {.uid = kViewerUser, .groups = std::move(groups), .merge_stderr = true});
  };
  EXPECT_THAT(remove({}).ReadAll(), testing::HasSubstr("may not unbind"));
  const size_t logged = daemon_.Log().size();
  EXPECT_EQ(remove({kAdmins}).Wait(), 0);
  EXPECT_THAT(daemon_.Log().substr(logged), testing::Not(testing::HasSubstr("refused")));
  EXPECT_ERROR(Connect().Open("camera/calibration"), kNotFound, "");
}

TB_ROLE(SquatAgainAndAgain) {
  const Tensor tensor = Must(Must(Client::Connect({.name = "pest"})).CreateTensor(Bytes(8)));
  for (int round = 0; round < 1000; ++round) {
    EXPECT_ERROR(tensor.Bind(absl::StrCat("camera", round / 5)), kPermissionDenied, "");
  }
}

TEST_F(AccessRulesTest, RefusalsAreLoggedOnceEachAndAtALimitedRate) {
  const int64_t start = MonotonicNanos();
  ASSERT_EQ(Spawn("SquatAgainAndAgain", {}, {.uid = kSquatterUser}).Wait(), 0);
  const std::string log = daemon_.Log();
  const int64_t periods = 2 + (MonotonicNanos() - start) / 10'000'000'000;
  EXPECT_THAT(log,
              testing::ContainsRegex(
                  R"(refused Bind to "pest" \(pid [0-9]+, uid 61004\): .* create "camera10")"));
  EXPECT_THAT(log, testing::HasSubstr("only counted"));
  EXPECT_LE(std::ranges::count(log, '\n'), 22 * periods);
}

}  // namespace
}  // namespace tensorbroker::test

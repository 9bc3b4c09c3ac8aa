// tbctl call and tbctl services, beside a worker.

#include <fstream>
#include <iterator>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/integration/service_fixture.h"

namespace tensorbroker::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class ServiceCliTest : public ServiceFixture {
 protected:
  ServiceCliTest() { std::ofstream(request_) << "abc"; }

  static Process StartTbctl(Args args) {
    args.insert(args.begin(), {ProgramPath("tbctl"), "--timeout", "60"});
    return Process(args, {.merge_stderr = true});
  }
  Process StartCall(Args flags = {}) const {
    flags.insert(flags.begin(), {"call", "model", request_});
    return StartTbctl(flags);
  }
  // All that it prints.
  static std::string OutputOf(Process tbctl, int status = 0) {
    const std::string output = tbctl.ReadAll();
    EXPECT_EQ(tbctl.Wait(), status) << output;
    return output;
  }

  // The reply is a copy of the request, with its user data.
  static void Echo(Server& server) {
    Request request = Must(server.Receive(kPatience));
    Loan reply = Must(request.Acquire(request.frame().layout()));
    Must(reply.CopyFrom(request.frame()));
    Must(request.Reply(std::move(reply), std::string(request.frame().user_data())));
  }
  std::string Echoed(Server& server, const Args& flags) const {
    Process call = StartCall(flags);
    Echo(server);
    return OutputOf(std::move(call));
  }

  const std::string request_ = daemon_.Scratch("request.bin");
};

TEST_F(ServiceCliTest, CallPrintsTheReplyAndItsUserData) {
  Server server = NewServer();
  EXPECT_THAT(Echoed(server, {"--user-data", "a\n\033b"}),
              AllOf(ContainsRegex("^model: uint8.*, after [0-9.]+ us, user data \"a\\\\n"),
                    ContainsRegex("97,? +98,? +99"), Not(HasSubstr("\033"))));
  EXPECT_THAT(Echoed(server, {"--json", "--user-data", "hi"}),
              AllOf(HasSubstr(R"({"service":"model",)"), HasSubstr(R"("user_data":"aGk=")"),
                    HasSubstr(R"("bytes":"3")")));
}

TEST_F(ServiceCliTest, CallSavesTheReplyInAFormatThatItAlsoSends) {
  Server server = NewServer();
  EXPECT_EQ(Echoed(server, {"--out", "-"}), "abc");
  const std::string saved = daemon_.Scratch("reply");
  EXPECT_THAT(Echoed(server, {"--out", saved, "--out-format", "npy"}), Not(HasSubstr("Values")));
  std::ifstream file(saved);
  EXPECT_THAT(std::string(std::istreambuf_iterator<char>(file), {}), HasSubstr("NUMPY"));
  Process again = StartTbctl({"call", "model", saved, "--format", "npy", "--out", "-"});
  Echo(server);
  EXPECT_EQ(OutputOf(std::move(again)), "abc");
}

TEST_F(ServiceCliTest, CallWaitsForAWorkerOnlyIfAsked) {
  EXPECT_THAT(OutputOf(StartCall(), 1), HasSubstr("has no worker"));
  ASSERT_TRUE(daemon_.BecomesEmpty());
  Process call = StartCall({"--wait", "60", "--out", "-"});
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().services() == 1; }));
  EXPECT_THAT(OutputOf(StartTbctl({"services"})), ContainsRegex("\nmodel +0 +1 +0 +0 .* -\n"));
  Server server = NewServer();
  Echo(server);
  EXPECT_EQ(OutputOf(std::move(call)), "abc");
}

TEST_F(ServiceCliTest, CallSaysWhyItFailed) {
  Server server = NewServer();
  Process refused = StartCall();
  Must(Must(server.Receive(kPatience)).Fail(absl::NotFoundError("no cat")));
  EXPECT_THAT(OutputOf(std::move(refused), 1), HasSubstr("NOT_FOUND: calling \"model\": no cat"));
  EXPECT_THAT(OutputOf(StartCall({"--timeout", "1"}), 1), HasSubstr("in time"));
  EXPECT_THAT(OutputOf(StartCall({"--user-data", std::string(kMaxUserData + 1, 'x')}), 1),
              HasSubstr("--user-data has 257 bytes"));
  EXPECT_THAT(OutputOf(StartCall({"--out", "reply.npz"}), 1), HasSubstr("--out-format raw"));
  EXPECT_THAT(OutputOf(StartTbctl({"call", "model", request_ + ".npy"}), 1),
              HasSubstr("request.bin.npy"));
}

TB_ROLE(BeginOneRequest) {
  Server server = Must(Connect().Serve("model"));
  const Request request = Must(server.Receive(kPatience));
  Say("begun");
  Listen();
}

TEST_F(ServiceCliTest, CallRetriesWhenItsWorkerDies) {
  Process doomed = Spawn("BeginOneRequest");
  Process call = StartCall({"--wait", "60", "--retries", "1"});
  ASSERT_EQ(doomed.ReadLine(), "begun");
  doomed.Kill();
  Server next = NewServer();
  Echo(next);
  EXPECT_THAT(OutputOf(std::move(call)), HasSubstr("model: uint8"));
}

TEST_F(ServiceCliTest, TheListingsShowAServiceAndWhoHasItsMemory) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  SendStamped(caller, 1).Cancel();
  PendingReply failing = SendStamped(caller, 1);
  Must(Must(server.Receive(kPatience)).Fail(absl::InternalError("")));
  EXPECT_FALSE(failing.Get().ok());
  for (int call = 0; call < 3; ++call) SendStamped(caller, 1);
  const Request begun = Must(server.Receive(kPatience));

  const auto rows = AllOf(ContainsRegex("\nmodel +1 +1 +2 +1 +[0-9.]+ +[0-9.]+ +- +- +2 +1 "),
                          ContainsRegex(absl::StrCat("\\[", getpid(), "\\] +model +serving +1 ")),
                          ContainsRegex("\nmodel +INTERNAL +1\n"));
  EXPECT_THAT(OutputOf(StartTbctl({"services"})), rows);
  EXPECT_THAT(OutputOf(StartTbctl({"top", "--count", "1"})), rows);
  EXPECT_THAT(OutputOf(StartTbctl({"services", "--json"})), HasSubstr(R"("waiting":"2")"));
  EXPECT_THAT(OutputOf(StartTbctl({"top", "--count", "1", "--json"})),
              HasSubstr(R"("services":{"services":[{"name":"model")"));
  EXPECT_THAT(OutputOf(StartTbctl({"ls"})), ContainsRegex(" 1 +service \"model\" for "));
  EXPECT_THAT(OutputOf(StartTbctl({"streams"})), Not(HasSubstr("model")));
}

}  // namespace
}  // namespace tensorbroker::test

// The main function of test programs that have roles: it runs the tests, or one role.

#include <grp.h>
#include <sys/prctl.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "tests/support/process.h"

namespace tensorbroker::test {
namespace {

constexpr std::string_view kRoleFlag = "--role";

std::map<std::string, void (*)(const Args&)>& Roles() {
  static std::map<std::string, void (*)(const Args&)> roles;
  return roles;
}

// After exec, not before, since another user may be unable to load this build's library.
void BecomeUser(const std::string& ids) {
  std::vector<gid_t> groups;
  for (const absl::string_view id : absl::StrSplit(ids, ',', absl::SkipEmpty())) {
    groups.push_back(std::stoul(std::string(id)));
  }
  if (groups.empty()) return;
  if (setgroups(groups.size() - 1, groups.data() + 1) != 0 || setgid(groups[0]) != 0 ||
      setuid(groups[0]) != 0) {
    throw std::runtime_error("cannot become user " + ids);
  }
  prctl(PR_SET_DUMPABLE, 1);  // Changing user clears both of these.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// GoogleTest prints a failure on standard output, which in a role is a pipe to the test.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cerr << result;
  }
};

// `args` is the role's name, its user and groups, and its own arguments.
int PlayRole(const Args& args) {
  testing::UnitTest::GetInstance()->listeners().Append(new FailurePrinter);
  try {
    BecomeUser(args.at(1));
    Roles().at(args.at(0))({args.begin() + 2, args.end()});
  } catch (const std::exception& error) {
    std::cerr << args.at(0) << ": " << error.what() << '\n';
    return 1;
  }
  return testing::UnitTest::GetInstance()->Failed() ? 1 : 0;
}

}  // namespace

bool RegisterRole(const char* name, void (*role)(const Args&)) {
  if (!Roles().emplace(name, role).second) std::abort();  // Two roles have one name.
  return true;
}

Process Spawn(const std::string& role, const Args& args, const SpawnOptions& options) {
  const std::string ids =
      options.uid ? absl::StrCat(*options.uid, ",", absl::StrJoin(options.groups, ",")) : "";
  Args command = {std::filesystem::read_symlink("/proc/self/exe"), std::string(kRoleFlag), role,
                  ids};
  command.insert(command.end(), args.begin(), args.end());
  SpawnOptions as_we_are = options;
  as_we_are.uid.reset();
  return Process(command, as_we_are);
}

}  // namespace tensorbroker::test

// A forked child has lost the threads that point to what it inherited, so all of that looks leaked.
static const pid_t kFirstProcess = getpid();
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer calls it.
extern "C" int __lsan_is_turned_off() { return getpid() != kFirstProcess ? 1 : 0; }

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc > 1 && argv[1] == tensorbroker::test::kRoleFlag) {
    return tensorbroker::test::PlayRole({argv + 2, argv + argc});
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

#include "daemon/config/config.h"

#include <fstream>
#include <random>
#include <regex>
#include <set>
#include <sstream>

#include "tests/support/status_matchers.h"

namespace tensorbroker::daemon {
namespace {

using test::Must;

constexpr Machine kBoard = {.memory_bytes = uint64_t{4} << 30, .open_files = 1024};

absl::StatusOr<Settings> Parse(const std::string& text, const Machine& machine = kBoard) {
  return ParseConfig(text, "f", machine);
}

TEST(ConfigTest, DefaultBudgetIsThreeQuartersOfTheMemoryOrOfTheCgroupLimit) {
  EXPECT_EQ(Must(Parse("")).limits.bytes, uint64_t{3} << 30);
  Machine limited = kBoard;
  limited.cgroup_bytes = 400 << 20;
  EXPECT_EQ(Must(Parse("", limited)).limits.bytes, 300 << 20);
  EXPECT_OK(Parse("budget_mib: 368", limited));
  EXPECT_ERROR(Parse("\nbudget_mib: 369", limited), kInvalidArgument, "f:2: budget_mib must leave");
}

TEST(ConfigTest, ASixteenthOfTheMemoryIsKeptFreeWithinBounds) {
  const auto kept_mib = [](uint64_t machine_mib, const std::string& text = "") {
    return Must(Parse(text, {.memory_bytes = machine_mib << 20})).limits.keep_free_bytes >> 20;
  };
  EXPECT_EQ(kept_mib(256), 32);
  EXPECT_EQ(kept_mib(2048), 128);
  EXPECT_EQ(kept_mib(65536), 512);
  EXPECT_EQ(kept_mib(2048, "keep_free_mib: 0"), 0);
}

TEST(ConfigTest, EachAccessListComesFromTheLongestPrefixThatHasOne) {
  std::mt19937 random(1);
  const auto word = [&random](size_t longest) {
    std::string text(random() % (longest + 1), 'a');
    for (char& letter : text) letter = "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 200; ++round) {
    std::set<std::string> prefixes;
    std::string text = "access { prefix: 'abca' readers: '*' }";
    while (prefixes.size() < 6) {
      if (const auto [prefix, added] = prefixes.insert(word(3)); added) {
        text += " access { prefix: '" + *prefix + "' writers: '7' }";
      }
    }
    const AccessRules rules = Must(Parse(text)).access;
    const std::string name = word(5);
    std::optional<std::string> longest;
    for (const std::string& prefix : prefixes) {
      if (name.starts_with(prefix)) longest = prefix;
    }
    const Rule rule = rules.For(name);
    ASSERT_EQ(rule.writers == nullptr ? std::nullopt : std::optional(rule.writers->prefix),
              longest);
    ASSERT_EQ(rule.readers != nullptr, name.starts_with("abca"));
  }
}

TEST(ConfigTest, AccessRulesAreDescribedAndAStarOpensANarrowerPrefixAgain) {
  const Settings settings = Must(Parse(
      "access { prefix: '' writers: ['root', '@44'] } access { prefix: 'tmp/' writers: '*' }"));
  EXPECT_THAT(Describe(settings), testing::HasSubstr("writers of \"\": uid 0, gid 44\n"));
  EXPECT_NE(settings.access.For("camera").writers, nullptr);
  EXPECT_EQ(settings.access.For("tmp/mine").writers, nullptr);
}

TEST(ConfigTest, AnEmptyAccessListLeavesOnlyRoot) {
  const Settings settings = Must(Parse("access { prefix: 'a' writers: [] readers: '*' }"));
  EXPECT_THAT(Describe(settings), testing::HasSubstr("writers of \"a\": nobody but root\n"));
  EXPECT_NE(settings.access.For("a").writers, nullptr);
}

TEST(ConfigTest, TextAsPeopleTypeAndPasteItMeansTheSame) {
  EXPECT_EQ(Describe(Must(Parse("huge_pages:\u00A0FALSE\u200B # “so”\nbudget_mib:\u202F64"))),
            Describe(Must(Parse("huge_pages: false budget_mib: 64"))));
  EXPECT_EQ(Must(Parse("admin_group: '@4' '4'")).admin_group, 44);
  EXPECT_THAT(Describe(Must(Parse("access { prefix: 'a\u00E9\\' TRUE 007' readers: '*' }"))),
              testing::HasSubstr("TRUE 007"));
}

TEST(ConfigTest, ExceptionInheritsFromEachUser) {
  const Limits limits =
      Must(Parse("user { name: 'root' limits { names: 0 } } each_user { tickets: 5 names: 9 }"))
          .limits;
  EXPECT_EQ(std::pair(limits.Of(0).tickets, limits.Of(0).names), std::pair(5UL, 0UL));
  EXPECT_EQ(limits.Of(1).names, 9);
}

TEST(ConfigTest, PlacementIsDescribedOrRefusedWithItsLine) {
  EXPECT_THAT(
      Describe(Must(Parse("placement { device: 'MLA' memory: ['heap:simaai,dms', 'shm'] }"))),
      testing::HasSubstr("placement for mla: heap:simaai,dms, then shm"));
  for (const char* device : {"tpu", "mla:", "mla:-1", "mla:x"}) {
    EXPECT_EQ(Must(Parse("# Bare CRs\rbudget_mib: 64\r")).limits.bytes, 64 << 20);
    EXPECT_ERROR(Parse(std::string("\nplacement { memory: 'shm' device: '") + device + "' }"),
                 kInvalidArgument, "f:2: device");
  }
  EXPECT_ERROR(Parse("placement { device: 'npu' }"), kInvalidArgument, "f:1: memory is missing");
  EXPECT_ERROR(Parse("placement {\nmemory: 'cma' }"), kInvalidArgument, "f:2: memory is wrong");
}

TEST(ConfigTest, HugePagesAreOnUnlessTurnedOff) {
  EXPECT_TRUE(Must(Parse("")).huge_pages);
  EXPECT_THAT(Describe(Must(Parse("huge_pages: false"))), testing::HasSubstr("huge pages: off"));
  EXPECT_ERROR(Parse("\nhuge_pages: off"), kInvalidArgument, "f:2: ");
}

TEST(ConfigTest, WindowsFileMeansTheSame) {
  EXPECT_EQ(
      Describe(Must(Parse("\xEF\xBB\xBF# Größe\r\nbudget_mib: 64\r\n\tadmin_group: '7'\r\n"))),
      Describe(Must(Parse("budget_mib: 64 admin_group: '7'"))));
  EXPECT_ERROR(Parse(std::string("\xFF\xFE#\0", 4)), kInvalidArgument, "UTF-8");
}

TEST(ConfigTest, MistakesAreReportedWithTheirLine) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"\n\nbudget: 4", "f:3: "},
      {"\nbudget_mib: -4", "f:2: "},
      {"budget_mib: 1\nbudget_mib: 2", "f:2: "},
      {"budget_mib: 17179869184", "f:1: budget_mib is in MiB"},
      {"\nbudget_mib: 0512", "f:2: 0512 would be read as octal"},
      {"\nmemory {\n  kind: 'tape' budget_mib: 1 }", "f:3: kind is wrong"},
      {"\nmemory { kind: 'shm' }", "f:2: budget_mib is missing"},
      {"user { name: '5' }\nuser { name: '5' }", "f:2: name \"5\" has limits already"},
      {"\nuser { name: 'no such user' }", "f:2: name \"no such user\" is no user"},
      {"\nadmin_group: “adm”", "f:2: \"“\" is outside a string; use only plain quotes"},
      {"\nkeep_free_mib: 17179869184", "f:2: keep_free_mib is in MiB"},
      {"\naccess { readers: '*' }", "f:2: prefix is missing"},
      {"access { prefix: 'camera*' readers: '*' }", "f:1: prefix is no pattern"},
      {"access { prefix: 'camera ' readers: '*' }", "ends with a space"},
      {"access { prefix: 'camera\u00A0' readers: '*' }", "cannot be seen"},
      {"access { prefix: 'cam\u200Eera' readers: '*' }", "cannot be seen"},
      {"access { prefix: 'camera,lidar' readers: '*' }", "f:1: prefix has a comma"},
      {"access { prefix: 'camera' 'lidar' readers: '*' }", "follows another string"},
      {"access { prefix: 'a' readers: ['5' # Why.\n'6'] }", "f:2: '6' follows another string"},
      {"access { prefix: 'a' }", "f:1: writers and readers are both missing"},
      {"access { prefix: 'a' readers: ['*', '5'] }", "give one or the other"},
      {"access { prefix: 'a'\nwriters: 'no such user' }",
       "f:2: writers is wrong: there is no user"},
      {"access { prefix: 'a' readers: '5' }\naccess { prefix: 'a' readers: '6' }",
       "f:2: readers are given twice"},
      {"\nadmin_group: 'no such group'", "f:2: admin_group"},
  };
  for (const auto& [text, error] : mistakes) EXPECT_ERROR(Parse(text), kInvalidArgument, error);
}

TEST(ConfigTest, UnreadableFilesAreNamed) {
  EXPECT_ERROR(LoadConfig("/no/such/file", kBoard), kNotFound, "/no/such/file");
  EXPECT_ERROR(LoadConfig("/", kBoard), kFailedPrecondition, "directory");
  EXPECT_ERROR(LoadConfig("/dev/zero", kBoard), kInvalidArgument, "1.0 MiB");
}

TEST(ConfigTest, SampleChangesNothingUntilItsSettingsAreUncommented) {
  std::ostringstream sample;
  sample << std::ifstream(SOURCE_DIR "/deploy/tensorbrokerd.conf").rdbuf();
  EXPECT_EQ(Describe(Must(Parse(sample.str()))), Describe(Must(Parse(""))));
  const std::string in_force = std::regex_replace(sample.str(), std::regex("\n#(?!#)"), "\n");
  EXPECT_EQ(Must(Parse(in_force)).limits.bytes, 1024 << 20);
}

}  // namespace
}  // namespace tensorbroker::daemon

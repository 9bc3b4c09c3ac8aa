// What earlier releases stored. Never make the files in data/ again: add others.

#include <regex>
#include <set>

#include "daemon/config/config.h"
#include "google/protobuf/text_format.h"
#include "proto/layout_codec.h"
#include "tensorbroker/image.h"
#include "tests/unit/daemon/recovery.h"

namespace tensorbroker::daemon {
namespace {

using test::Must;

std::string Stored(const std::string& file) {
  return ContentsOf(SOURCE_DIR "/tests/unit/daemon/data/" + file);
}

template <typename Table>
std::string TextOf(const Table& table) {
  std::string text;
  for (const auto& [key, record] : table) text += record.DebugString();
  return text;
}

// The buffers that each hold keeps, whether it is on a view or on a stream.
std::map<HoldKey, std::set<ObjectId>> BuffersByHold(const Tables& tables) {
  std::map<HoldKey, std::set<ObjectId>> kept;
  for (const auto& [key, hold] : tables.holds) {
    if (tables.clients.at(key.client).absent()) continue;
    const auto add = [&tables, &buffers = kept[key]](ViewId view) {
      buffers.insert(tables.views.at(view).buffers().begin(),
                     tables.views.at(view).buffers().end());
    };
    if (hold.has_handle()) {
      add(hold.handle().view());
    } else {
      for (const auto& pool : tables.streams.at(StreamOf(hold)).version1_pools()) add(pool.view());
    }
  }
  return kept;
}

// Each has a journal, and in text what it meant to the release that wrote it.
class SavedStateTest : public testing::TestWithParam<std::string> {
 protected:
  Ledger ledger_ = Must(Recover(FileWith(Stored(GetParam() + ".journal"))));
};

TEST_P(SavedStateTest, OpensWhole) {
  v1::ChangeSet expected;
  // Services were made of streams then. Only running programs have those, so they are not migrated.
  const std::string text = std::regex_replace(Stored(GetParam() + ".txtpb"),
                                              std::regex(" (service|peer|peer_id): [^ ]+"), "");
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &expected));
  v1::ChangeSet read = ledger_.Snapshot();
  read.DiscardUnknownFields();
  EXPECT_EQ(read.DebugString(), expected.DebugString());
  ASSERT_FALSE(ledger_.tables().views.empty());
  for (const auto& [id, view] : ledger_.tables().views) {
    EXPECT_EQ(Must(ParseLayout(view.layout())).ToString(), view.description());
  }
}

TEST_P(SavedStateTest, MigrationKeepsNamesTicketsAndHoldsAndFreesTheNamesOfStreams) {
  const Tables before = ledger_.tables();
  ASSERT_FALSE(before.streams.empty() || before.names.empty() || before.tickets.empty());
  for (int round = 0; round < 2; ++round) {  // A crash can make it happen twice.
    ledger_.MigrateFromVersion1();
    ledger_.TakeChanges();
    const Tables& after = ledger_.tables();
    EXPECT_TRUE(after.streams.empty());
    EXPECT_EQ(TextOf(after.names) + TextOf(after.tickets),
              TextOf(before.names) + TextOf(before.tickets));
    EXPECT_EQ(BuffersByHold(after), BuffersByHold(before));
    for (const auto& [id, client] : after.clients) {
      EXPECT_TRUE(client.retired());
      EXPECT_EQ(client.release(), GetParam() == "state-v1" ? "0.1.0" : "0.2.0");
      EXPECT_EQ(ledger_.records().ClientWithToken(before.clients.at(id).token()), nullptr);
    }
  }
  LetEverythingGo(ledger_);
  EXPECT_EQ(ledger_.Snapshot().changes_size(), 0);
}

INSTANTIATE_TEST_SUITE_P(Releases, SavedStateTest, testing::Values("state-v1", "state-v1-0.2.0"));

TEST(StoredDataTest, AConfigMeansWhatItDid) {
  const Settings settings = Must(ParseConfig(
      Stored("config-0.2.0.conf"), "f", {.memory_bytes = uint64_t{4} << 30, .open_files = 1024}));
  std::istringstream printed(Stored("config-0.2.0.txt"));
  int lines = 0;
  for (std::string line; std::getline(printed, line); ++lines) {
    EXPECT_THAT(Describe(settings), testing::HasSubstr(line + "\n"));
  }
  EXPECT_EQ(lines, 8);
}

TEST(StoredDataTest, SerialisedLayoutsAreEqualToNewOnes) {
  const auto expect = [](const std::string& file, const LayoutSpec& spec) {
    const Layout layout = Must(ParseLayout(Stored("layout-0.2.0-" + file + ".binpb")));
    EXPECT_EQ(layout, Must(Layout::Create(spec))) << file;
    EXPECT_FALSE(ToProto(layout).has_later_image());
  };
  expect("nv12", Nv12(1920, 1080, {.row_strides = {2048, 2048}}));
  expect("bgrx", ImageLayout(PixelFormat::kBgrx, 640, 480));
  expect("p010", ImageLayout(PixelFormat::kP010, 5, 3, {.buffer_per_plane = true}));
  expect("model", {.tensors = {{.dtype = DType::kInt8,
                                .shape = {2, 3},
                                .name = "boxes",
                                .quantization = {{0.5, 0.25}, {-3, 4}, 0}},
                               {.dtype = DType::kFloat16, .shape = {0, 6}, .name = "scores"}},
                   .metadata = {{"format", "pt"}}});
}

}  // namespace
}  // namespace tensorbroker::daemon

#include "client/cli/files/model_file.h"

#include <filesystem>
#include <fstream>

#include "client/cli/files/input_file.h"
#include "tests/support/model_files.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::cli {
namespace {

using test::IgnoreProgress;
using test::Must;
using test::Safetensors;

class ModelFileTest : public testing::Test {
 protected:
  static absl::StatusOr<TensorSet> Load(const std::string& path) {
    TB_ASSIGN_OR_RETURN(const ModelFile file, OpenModelFile(path));
    return test::LoadLocally(file);
  }

  absl::StatusOr<TensorSet> LoadBytes(const std::string& contents, const char* name = "m") const {
    std::ofstream(dir_.Path(name)) << contents;
    return Load(dir_.Path(name));
  }

  static std::string ElementsOf(const TensorSet& set, std::string_view name) {
    const Tensor tensor = Must(set.tensor(name));
    std::string bytes(tensor.byte_size(), '\0');
    Must(tensor.CopyTo(bytes.data(), bytes.size()));
    return bytes;
  }

  // Of two bytes, from `begin`.
  static std::string Entry(const std::string& name, int begin) {
    return "\"" + name + R"(":{"dtype":"U8","shape":[2],"data_offsets":[)" + std::to_string(begin) +
           "," + std::to_string(begin + 2) + "]}";
  }

  test::ScratchFolder dir_;
};

TEST_F(ModelFileTest, TensorsComeInTheFilesOrderWithItsMetadata) {
  const TensorSet set = Must(LoadBytes(Safetensors(
      "{" + Entry("a", 2) + "," + Entry("\\u00fc", 0) + R"(,"__metadata__":{"k":"v\n"}}  )",
      "wxyz")));
  EXPECT_EQ(set.layout().NameOf(0), "ü");
  EXPECT_EQ(ElementsOf(set, "a"), "yz");
  EXPECT_EQ(set.layout().spec().metadata.at("k"), "v\n");
}

TEST_F(ModelFileTest, NamesWhatIsWrongWithAHeader) {
  const std::string a = "{" + Entry("a", 0);
  const auto lone = [](const std::string& fields) { return R"({"a":{)" + fields + "}}"; };
  const std::pair<std::string, const char*> cases[] = {
      {a + "," + Entry("b", 1) + "}", "\"a\" and \"b\" overlap"},
      {a + "," + Entry("b", 3) + "}", "1 bytes before tensor \"b\""},
      {a + "," + Entry("a", 2) + "}", "\"a\" is repeated"},
      {a + "}", "last 2 bytes"},
      {a, "not JSON"},
      {a + "," + Entry("\xff", 2) + "}", "not JSON in UTF-8"},
      {a + "," + Entry("\\u001b", 2) + "}", "no control character"},
      {a + R"(,"__metadata__":{"k":1}})", "object of strings"},
      {R"({"a":)" + std::string(200, '['), "nested over 16"},
      {lone(R"("dtype":"F2","shape":[16],"data_offsets":[0,4])"), "dtype \"F2\""},
      {lone(R"("dtype":"F4","shape":[8,1],"data_offsets":[0,4])"), "end within a byte"},
      {lone(R"("dtype":"U8","shape":[-4],"data_offsets":[0,4])"), "whole numbers"},
      {lone(R"("dtype":"U8","shape":[5],"data_offsets":[0,4])"), "takes 5 bytes"},
      {lone(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])"), "shape"},
      {lone(R"("dtype":"U8","shape":[4])"), "data_offsets"},
      {R"({"a":7})", "no dtype"},
  };
  for (const auto& [header, cause] : cases)
    EXPECT_ERROR(LoadBytes(Safetensors(header, "wxyz")), kInvalidArgument, cause) << header;
  EXPECT_ERROR(LoadBytes(Safetensors("{}", "")), kInvalidArgument, "no tensor");
  EXPECT_ERROR(LoadBytes(std::string(8, '\x7f') + "{}"), kInvalidArgument, "limit is 33554432");
}

TEST_F(ModelFileTest, RefusesAFileCutAnywhere) {
  const std::string archive(Must(ReadWholeFile(CLI_TEST_DATA "model.npz")).text());
  for (const std::string& whole : {Safetensors("{" + Entry("a", 0) + "}", "yz"), archive}) {
    for (size_t size = 0; size < whole.size(); ++size)
      EXPECT_ERROR(LoadBytes(whole.substr(0, size)), kInvalidArgument, "truncated") << size;
  }
}

TEST_F(ModelFileTest, AnArchivesArraysComeInCOrderAndThisMachinesByteOrder) {
  const TensorSet set = Must(Load(CLI_TEST_DATA "model.npz"));
  const TensorMapping turned = Must(Must(set.tensor("turned")).Map(MapMode::kRead));
  for (float wanted = 0; const float value : Must(turned.elements<const float>()))
    ASSERT_EQ(value, wanted++);
  EXPECT_EQ(Must(set.tensor("none")).element_count(), 0);
}

TEST_F(ModelFileTest, EachFormatGivesBackWhatWasSaved) {
  const TensorSet set = Must(TensorSet::CreateLocal(
      {.tensors = {{.dtype = DType::kUint8, .shape = {3}, .strides = {2}, .name = "a/ü"},
                   {.dtype = DType::kFloat64, .shape = {1 << 17}},
                   {.dtype = DType::kBool, .shape = {0, 2}, .name = "none"}}}));
  Must(Must(set.tensor(0)).CopyFrom("xyz", 3));
  for (const char* name : {"m.npz", "m.safetensors", "m.safetensors.index.json"}) {
    Must(SaveModelFile(set, {.path = dir_.Path(name), .shard_mib = 1}, &IgnoreProgress));
    const TensorSet loaded = Must(Load(dir_.Path(name)));
    EXPECT_EQ(loaded.size(), 3) << name;
    EXPECT_EQ(ElementsOf(loaded, "a/ü"), "xyz") << name;
    EXPECT_EQ(ElementsOf(loaded, "1").size(), 1 << 20) << name;
  }
  EXPECT_ERROR(Load(dir_.path()), kInvalidArgument, "name the file that you want");
  std::filesystem::remove(dir_.Path("m.safetensors"));
  std::filesystem::remove(dir_.Path("m-00002-of-00002.safetensors"));
  EXPECT_ERROR(Load(dir_.path()), kNotFound, "shard \"m-00002-of-00002.safetensors\"");
}

TEST_F(ModelFileTest, AnIndexMustAgreeWithShardsInItsOwnFolder) {
  Must(LoadBytes(Safetensors("{" + Entry("a", 0) + "}", "yz"), "shard"));
  const auto index = [this](const std::string& map) {
    return LoadBytes("\xef\xbb\xbf{\"weight_map\":\r\n{" + map + "}}", "m.JSON");
  };
  Must(index(R"("a":"shard")"));
  EXPECT_ERROR(index(R"("b":"shard")"), kInvalidArgument, "lacks the tensor \"b\"");
  EXPECT_ERROR(index(R"("a":"../shard")"), kInvalidArgument, "in the index's folder");
  EXPECT_ERROR(index(R"("a":")" + dir_.Path("shard") + "\""), kInvalidArgument,
               "in the index's folder");
  EXPECT_ERROR(LoadBytes("{}", "config.json"), kInvalidArgument, "weight_map");
}

TEST_F(ModelFileTest, ASaveThatIsStoppedLeavesTheOldFileAndNoOther) {
  const TensorSet set = Must(TensorSet::CreateLocal(LayoutOf({DType::kUint8, {1 << 20}})));
  for (const char* name : {"m.npz", "m.safetensors", "m.json"}) {
    std::ofstream(dir_.Path(name)) << "old";
    EXPECT_ERROR(SaveModelFile(set, {dir_.Path(name)},
                               [](uint64_t) { return absl::CancelledError("enough"); }),
                 kCancelled, "enough");
    EXPECT_EQ(Must(ReadWholeFile(dir_.Path(name))).text(), "old");
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir_.path()), {}), 3);
}

}  // namespace

}  // namespace tensorbroker::cli

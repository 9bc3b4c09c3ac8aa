// What lets a program that was built today run with every later library.

#include <fstream>
#include <regex>
#include <set>

#include "tests/c/c_test.h"

extern "C" tb_status BindScalarInC(const tb_client* client, const char* name, int32_t value);
extern "C" tb_status IncrementAsVersion1(const tb_client* client, const char* name);

namespace tensorbroker::test {
namespace {

class CAbiTest : public CTest {};

// The header without its comments.
std::string HeaderCode() {
  std::ifstream header(C_TEST_HEADER);
  std::string code;
  for (std::string line; std::getline(header, line);) code += line.substr(0, line.find("//")) + ' ';
  return code;
}

std::set<std::string> FirstGroups(const std::string& text, const char* pattern) {
  const std::regex regex(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), regex, 1), {}};
}

TEST(CHeaderTest, TheLibraryExportsTheHeadersFunctionsWithAVersionAndNothingElse) {
  Process nm({"nm", "--dynamic", "--defined-only", "--with-symbol-versions", C_TEST_LIBRARY});
  const std::string symbols = nm.ReadAll();
  ASSERT_EQ(nm.Wait(), 0);
  const std::set<std::string> declared = FirstGroups(HeaderCode(), R"((tb_\w+)\()");
  ASSERT_FALSE(declared.empty());
  EXPECT_EQ(FirstGroups(symbols, R"( T (\w+)@@TENSORBROKER_C_1)"), declared);
  EXPECT_EQ(FirstGroups(symbols, R"( [^A] (\w+))"), declared);  // A is a version's own name.
}

TEST(CHeaderTest, NoStructHasAVisibleSize) {
  EXPECT_THAT(FirstGroups(HeaderCode(), R"(((struct|union)[\w ]*\{))"), testing::IsEmpty());
}

TEST(CHeaderTest, StatusesAreGrpcs) {
  const std::set<std::string> constants = FirstGroups(HeaderCode(), R"((TB_\w+ = \d+))");
  for (tb_status status = TB_OK; status <= TB_UNAUTHENTICATED; ++status) {
    const std::string name = absl::StatusCodeToString(static_cast<absl::StatusCode>(status));
    EXPECT_EQ(tb_status_name(status), name);
    EXPECT_THAT(constants, testing::Contains("TB_" + name + " = " + std::to_string(status)));
  }
  EXPECT_STREQ(tb_status_name(-1), "UNKNOWN");
  EXPECT_STREQ(tb_status_name(TB_UNAUTHENTICATED + 1), "UNKNOWN");
}

TEST(CHeaderTest, DTypesKeepTheirNumbers) {
  std::string names;
  for (tb_dtype dtype = 0; dtype <= 19; ++dtype) names += std::string(tb_dtype_name(dtype)) + ' ';
  EXPECT_EQ(names,
            "unknown bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 "
            "float32 float64 complex64 complex128 float8_e4m3fn float8_e5m2 int4 uint4 ");
}

TEST_F(CAbiTest, AProgramOfTheFirstReleaseStillWorks) {
  Ok(BindScalarInC(client_, "count", 41));
  Ok(IncrementAsVersion1(client_, "count"));
  const TensorMapping count = Must(Must(Connect().Open("count")).Map(MapMode::kRead));
  EXPECT_EQ(*Must(count.data<const int32_t>()), 42);
}

// To an old program, a new option is one whose setter it never calls.
TEST_F(CAbiTest, OptionsThatWereNeverSetHaveTheirDefaults) {
  CStreamOptions options;
  Ok(tb_stream_options_create(options.out()));
  Ok(tb_stream_options_set_loans(options, 3));
  const CPublisher publisher = NewStream("s", options);
  const auto geometry = daemon_.Streams().streams(0).geometry();
  EXPECT_EQ(geometry.loans(), 3U);
  EXPECT_EQ(geometry.depth(), 6U);
  EXPECT_TRUE(geometry.elastic());
  EXPECT_FALSE(geometry.allow_lossless());
}

}  // namespace
}  // namespace tensorbroker::test

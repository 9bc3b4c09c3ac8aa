#include "client/cli/files/npy_header.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker::cli {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr char kNativeOrder = std::endian::native == std::endian::little ? '<' : '>';

constexpr std::pair<std::string_view, DType> kNpyTypes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"u1", DType::kUint8},
    {"i2", DType::kInt16},     {"u2", DType::kUint16},      {"i4", DType::kInt32},
    {"u4", DType::kUint32},    {"i8", DType::kInt64},       {"u8", DType::kUint64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},     {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

absl::Status SetType(std::string_view descr, NpyHeader& header) {
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) {
    header.swapped = code[0] == (kNativeOrder == '<' ? '>' : '<');
    code.remove_prefix(1);
  }
  for (const auto& [name, dtype] : kNpyTypes) {
    if (name == code) header.dtype = dtype;
  }
  if (header.dtype != DType::kUnknown) return absl::OkStatus();
  if (code.starts_with('U') || code.starts_with('S')) {
    return absl::UnimplementedError(
        absl::StrCat("its dtype ", Quote(descr), " is text, and a tensor holds numbers"));
  }
  if (code.starts_with('O')) {
    return absl::InvalidArgumentError(
        "it holds pickled Python objects; save an array of numbers, such as a.astype('float32')");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("its dtype ", Quote(descr),
                   " is not a tensor's; save it as bool, an integer, float16 to float64, complex64 "
                   "or complex128"));
}

// Reads as much of Python's syntax as the dictionary uses.
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : rest_(text) {}

  absl::Status Parse(NpyHeader& header) {
    std::set<std::string_view> keys;
    if (!Eat("{")) return Damaged();
    while (!Eat("}")) {
      const std::optional<std::string_view> key = String();
      if (!key || !keys.insert(*key).second || !Eat(":")) return Damaged();
      TB_RETURN_IF_ERROR(Value(*key, header));
      Eat(",");
    }
    if (keys.size() == 3) return absl::OkStatus();
    return absl::InvalidArgumentError("its .npy header lacks descr, fortran_order or shape");
  }

 private:
  absl::Status Value(std::string_view key, NpyHeader& header) {
    if (key == "shape") return Shape(header.shape);
    if (key == "fortran_order") {
      header.fortran_order = Eat("True");
      return header.fortran_order || Eat("False") ? absl::OkStatus() : Damaged();
    }
    if (key != "descr") return Damaged();
    if (Eat("[")) {
      return absl::InvalidArgumentError(
          "it holds a structured array; save each field as an array of its own");
    }
    const std::optional<std::string_view> descr = String();
    return descr ? SetType(*descr, header) : Damaged();
  }

  absl::Status Shape(std::vector<int64_t>& shape) {
    if (!Eat("(")) return Damaged();
    while (!Eat(")")) {
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) return Damaged();
      if (shape.size() == kMaxRank) {
        return absl::InvalidArgumentError(
            absl::StrCat("it has more than ", kMaxRank, " axes, the limit; reshape it"));
      }
      shape.push_back(extent);
      rest_.remove_prefix(end - rest_.data());
      Eat("L");  // Python 2 wrote long integers so.
      Eat(",");
    }
    return absl::OkStatus();
  }

  std::optional<std::string_view> String() {
    const char quote = Eat("'") ? '\'' : Eat("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  // Skips white space, and then `token` if it is next.
  bool Eat(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::Status Damaged() const {
    return absl::InvalidArgumentError(
        absl::StrCat("its .npy header is damaged at ", Quote(rest_.substr(0, 24))));
  }

  std::string_view rest_;
};

absl::Status CheckMagic(std::string_view file) {
  if (file.starts_with(kNpyMagic) || kNpyMagic.starts_with(file)) return absl::OkStatus();
  if (file.starts_with("PK")) {
    return absl::InvalidArgumentError("it is a zip archive, such as .npz; tbctl load reads that");
  }
  if (file.starts_with('\x80')) {
    return absl::InvalidArgumentError("it is pickled, not a .npy file; write it with numpy.save");
  }
  return absl::InvalidArgumentError("it is not a .npy file; --format raw takes it as bytes");
}

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file) {
  TB_RETURN_IF_ERROR(CheckMagic(file));
  absl::Status truncated = absl::InvalidArgumentError(
      absl::StrCat("it is truncated: it ends inside its header, after ", file.size(), " bytes"));
  if (file.size() < 12) return truncated;
  const auto byte = [file](size_t at) -> size_t { return static_cast<uint8_t>(file[at]); };
  if (byte(6) < 1 || byte(6) > 3) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it is .npy version %d.%d, and only versions 1 to 3 are known", byte(6), byte(7)));
  }
  const size_t start = byte(6) == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t at = start; at-- > 8;) length = length << 8 | byte(at);
  if (length > file.size() - start) return truncated;

  NpyHeader header = {.size = start + length};
  TB_RETURN_IF_ERROR(DictionaryParser(file.substr(start, length)).Parse(header));
  return header;
}

absl::StatusOr<std::string> FormatNpyHeader(DType dtype, absl::Span<const int64_t> shape) {
  const auto* type = std::ranges::find(kNpyTypes, dtype, [](auto entry) { return entry.second; });
  if (type == std::end(kNpyTypes)) {
    return absl::InvalidArgumentError(absl::StrCat("NumPy has no ", std::string(DTypeName(dtype)),
                                                   "; another ending saves the raw bytes"));
  }
  std::string text =
      absl::StrFormat("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                      BitsOf(dtype) == 8 ? '|' : kNativeOrder, std::string(type->first),
                      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
  // The elements start at a multiple of 64.
  text.append(63 - (10 + text.size()) % 64, ' ').push_back('\n');
  const std::string prefix = {1, 0, static_cast<char>(text.size()),
                              static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + prefix + text;
}

}  // namespace tensorbroker::cli

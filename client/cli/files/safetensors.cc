#include "client/cli/files/safetensors.h"

#include <algorithm>
#include <bit>
#include <boost/endian/conversion.hpp>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/files/elements.h"
#include "client/cli/files/json.h"
#include "client/cli/files/scales.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

using internal::Invalid;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the elements would need swapping");

constexpr size_t kLengthBytes = 8;
constexpr char kMetadataKey[] = "__metadata__";

constexpr std::pair<std::string_view, DType> kSafetensorsTypes[] = {
    {"BOOL", DType::kBool},
    {"U8", DType::kUint8},
    {"I8", DType::kInt8},
    {"U16", DType::kUint16},
    {"I16", DType::kInt16},
    {"U32", DType::kUint32},
    {"I32", DType::kInt32},
    {"U64", DType::kUint64},
    {"I64", DType::kInt64},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBfloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"C64", DType::kComplex64},
    {"F8_E4M3", DType::kFloat8E4M3},
    {"F8_E5M2", DType::kFloat8E5M2},
    {"F8_E4M3FNUZ", DType::kFloat8E4M3Fnuz},
    {"F8_E5M2FNUZ", DType::kFloat8E5M2Fnuz},
    {"F8_E8M0", DType::kFloat8E8M0},
    {"F6_E2M3", DType::kFloat6E2M3},
    {"F6_E3M2", DType::kFloat6E3M2},
    {"F4", DType::kFloat4E2M1},
};

// One tensor of the header. The range is counted from the header's end.
struct StoredTensor {
  TensorSpec spec;
  uint64_t begin = 0;
  uint64_t end = 0;
};

// For a file whose header does not start as JSON does.
absl::Status NotSafetensors(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    return Invalid("it is a Git LFS pointer; fetch the real file with git lfs pull");
  }
  if (start.starts_with("\x93NUMPY")) return Invalid("it is one .npy array; tbctl put reads that");
  if (start.starts_with('\x80')) {
    return Invalid("it is pickled, which can run code; save it as .safetensors");
  }
  return Invalid("it is neither .safetensors nor .npz; tbctl put takes any file as bytes");
}

absl::StatusOr<std::string> ReadHeader(const InputFile& file) {
  TB_ASSIGN_OR_RETURN(const std::string start, file.ReadUpTo(0, 32));
  if (start.size() <= kLengthBytes)
    return Invalid("it is truncated: it has %d bytes", start.size());
  const size_t first = start.find_first_not_of(" \t\r\n", kLengthBytes);
  if (first != std::string::npos && start[first] != '{') return NotSafetensors(start);
  const uint64_t length =
      boost::endian::load_little_u64(reinterpret_cast<const uint8_t*>(start.data()));
  if (length > kMaxJsonBytes) {
    return Invalid("its header claims %d bytes, and the limit is %d", length, kMaxJsonBytes);
  }
  if (length > file.size - kLengthBytes) {
    return Invalid("it is truncated: it ends %d bytes into a header of %d",
                   file.size - kLengthBytes, length);
  }
  return file.ReadUpTo(kLengthBytes, length);
}

absl::StatusOr<std::vector<int64_t>> WholeNumbers(const json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_whole = [](const json& each) {
    return each.is_number_unsigned() && std::in_range<int64_t>(each.get<uint64_t>());
  };
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_whole))
    return Invalid("its %s is not a list of whole numbers", key);
  return list->get<std::vector<int64_t>>();
}

absl::StatusOr<DType> StoredType(const json& entry) {
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) return Invalid("it has no dtype");
  for (const auto& [known, dtype] : kSafetensorsTypes) {
    if (known == name->get_ref<const std::string&>()) return dtype;
  }
  return Invalid("no tensor here has the dtype %s; convert it", Quote(name->get<std::string>()));
}

// The file packs all the elements together, and a tensor starts each row on a new byte.
absl::Status CheckRowsFillBytes(DType dtype, internal::DimSpan shape) {
  if ((shape.empty() ? 1 : shape.back()) % internal::GroupSize(dtype) == 0) return absl::OkStatus();
  return Invalid("the rows of %s end within a byte; reshape it",
                 internal::FormatType(dtype, shape));
}

absl::StatusOr<StoredTensor> ParseTensor(const std::string& name, const json& entry) {
  if (name.empty()) return Invalid("it needs a name");
  TensorSpec spec = {.name = name};
  TB_ASSIGN_OR_RETURN(spec.dtype, StoredType(entry));
  TB_ASSIGN_OR_RETURN(spec.shape, WholeNumbers(entry, "shape"));
  TB_RETURN_IF_ERROR(internal::CheckShape(spec.dtype, spec.shape));
  TB_ASSIGN_OR_RETURN(const std::vector<int64_t> range, WholeNumbers(entry, "data_offsets"));
  TB_RETURN_IF_ERROR(CheckRowsFillBytes(spec.dtype, spec.shape));
  const auto size = static_cast<int64_t>(internal::DenseBytes(spec.dtype, spec.shape));
  if (range.size() != 2) return Invalid("its data_offsets are not a start and an end");
  if (range[1] - range[0] != size) {
    return Invalid("%s takes %d bytes, and its data_offsets are %s",
                   internal::FormatType(spec.dtype, spec.shape), size, internal::FormatDims(range));
  }
  return StoredTensor{std::move(spec), static_cast<uint64_t>(range[0]),
                      static_cast<uint64_t>(range[1])};
}

absl::StatusOr<SetMetadata> ParseMetadata(const json& entry) {
  const auto is_text = [](const json& each) { return each.is_string(); };
  if (entry.is_null()) return SetMetadata();
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_text))
    return Invalid("its %s is not an object of strings", kMetadataKey);
  SetMetadata metadata;
  for (const auto& item : entry.items())
    metadata.emplace(item.key(), item.value().get<std::string>());
  return metadata;
}

// `tensors` are in order, and `size` bytes follow the header.
absl::Status CheckCoverage(absl::Span<const StoredTensor> tensors, uint64_t size) {
  uint64_t covered = 0;
  std::string_view last;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.begin < covered) {
      return Invalid("tensors %s and %s overlap", Quote(last), Quote(tensor.spec.name));
    }
    if (tensor.begin > covered) {
      return Invalid("the %d bytes before tensor %s belong to none", tensor.begin - covered,
                     Quote(tensor.spec.name));
    }
    covered = tensor.end;
    last = tensor.spec.name;
  }
  if (covered > size) {
    return Invalid("it is truncated: its tensors need %d bytes, and it has %d", covered, size);
  }
  return covered == size ? absl::OkStatus()
                         : Invalid("its last %d bytes belong to no tensor", size - covered);
}

ModelFile::Reader ReaderAt(std::shared_ptr<const InputFile> file, uint64_t offset) {
  return [file = std::move(file), offset](absl::Span<char> to, Progress progress) {
    for (size_t done = 0; done < to.size(); done += kBytesPerReport) {
      const absl::Span<char> part = to.subspan(done, kBytesPerReport);
      TB_RETURN_IF_ERROR(file->ReadAt(offset + done, part));
      TB_RETURN_IF_ERROR(progress(part.size()));
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<std::string> FormatHeader(absl::Span<const NamedTensor> tensors,
                                         const SetMetadata& metadata) {
  json header = json::object();
  for (const auto& [key, value] : metadata) header[kMetadataKey][key] = value;
  if (const std::string scales = FormatScales(tensors); !scales.empty())
    header[kMetadataKey][kScalesKey] = scales;
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto* const type =
        std::ranges::find(kSafetensorsTypes, tensor.dtype(), [](auto each) { return each.second; });
    if (type == std::end(kSafetensorsTypes)) {
      return Invalid("tensor %s is %s, which safetensors lacks", Quote(name),
                     std::string(DTypeName(tensor.dtype())));
    }
    TB_RETURN_IF_ERROR(
        Annotate(CheckRowsFillBytes(tensor.dtype(), tensor.shape()), "tensor " + Quote(name)));
    if (name == kMetadataKey) return Invalid("safetensors reserves the name %s", kMetadataKey);
    header[name] = {{"dtype", std::string(type->first)},
                    {"shape", tensor.spec().shape},
                    {"data_offsets", {offset, offset + tensor.byte_size()}}};
    offset += tensor.byte_size();
  }
  std::string text = std::string(kLengthBytes, '\0') + header.dump();
  text.resize(internal::RoundUpTo(text.size(), 8), ' ');
  boost::endian::store_little_u64(reinterpret_cast<uint8_t*>(text.data()),
                                  text.size() - kLengthBytes);
  return text;
}

}  // namespace

absl::StatusOr<ModelFile> OpenSafetensors(InputFile file) {
  TB_ASSIGN_OR_RETURN(const std::string text, ReadHeader(file));
  const absl::StatusOr<json> header = ParseJsonObject(text);
  if (!header.ok()) return Annotate(header.status(), "its header is damaged");

  ModelFile model;
  std::vector<StoredTensor> tensors;
  for (const auto& item : header->items()) {
    if (item.key() == kMetadataKey) {
      TB_ASSIGN_OR_RETURN(model.spec.metadata, ParseMetadata(item.value()));
      continue;
    }
    absl::StatusOr<StoredTensor> tensor = ParseTensor(item.key(), item.value());
    if (!tensor.ok()) return Annotate(tensor.status(), "tensor " + Quote(item.key()));
    tensors.push_back(*std::move(tensor));
  }
  std::ranges::sort(
      tensors, {}, [](const auto& each) { return std::tie(each.begin, each.end, each.spec.name); });
  const uint64_t data_start = kLengthBytes + text.size();
  TB_RETURN_IF_ERROR(CheckCoverage(tensors, file.size - data_start));

  const auto shared = std::make_shared<const InputFile>(std::move(file));
  for (StoredTensor& tensor : tensors) {
    model.spec.tensors.push_back(std::move(tensor.spec));
    model.readers.push_back(ReaderAt(shared, data_start + tensor.begin));
  }
  if (const auto scales = model.spec.metadata.extract(kScalesKey))
    TB_RETURN_IF_ERROR(ApplyScales(scales.mapped(), absl::MakeSpan(model.spec.tensors)));
  return model;
}

absl::Status WriteSafetensors(absl::Span<const NamedTensor> tensors, const SetMetadata& metadata,
                              const OutputFile& file, Progress progress) {
  // With the widest first, each is aligned for a reader that maps the file.
  std::multimap<int, const NamedTensor*, std::greater<>> by_width;
  for (const NamedTensor& each : tensors) by_width.emplace(BitsOf(each.tensor.dtype()), &each);
  std::vector<NamedTensor> ordered;
  ordered.reserve(tensors.size());
  for (const auto& [bits, each] : by_width) ordered.push_back(*each);
  TB_ASSIGN_OR_RETURN(const std::string header, FormatHeader(ordered, metadata));
  TB_RETURN_IF_ERROR(file.Write(header));
  for (const NamedTensor& each : ordered) {
    TB_ASSIGN_OR_RETURN(const DenseElements elements, DenseElements::Of(each.tensor));
    for (size_t done = 0; done < elements.bytes.size(); done += kBytesPerReport) {
      const std::string_view part = elements.bytes.substr(done, kBytesPerReport);
      TB_RETURN_IF_ERROR(file.Write(part));
      TB_RETURN_IF_ERROR(progress(part.size()));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli

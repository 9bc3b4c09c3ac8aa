#include "client/cli/files/tensor_file.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cli/files/codecs.h"
#include "client/cli/files/colour.h"
#include "client/cli/files/elements.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/npy_header.h"
#include "client/cli/files/output_file.h"
#include "client/cli/files/picture.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

FileFormat FormatOf(const TensorFile& file) {
  if (file.format != FileFormat::kByEnding) return file.format;
  const std::string ending =
      absl::AsciiStrToLower(std::filesystem::path(file.path).extension().string());
  if (ending == ".npy") return FileFormat::kNpy;
  if (ending == ".png") return FileFormat::kPng;
  return ending == ".jpg" || ending == ".jpeg" ? FileFormat::kJpeg : FileFormat::kRaw;
}

absl::StatusOr<TensorSet> LoadAs(FileFormat format, const std::string& path) {
  TB_ASSIGN_OR_RETURN(const FileBytes file, ReadWholeFile(path));
  if (format == FileFormat::kNpy) return DecodeNpy(file);
  if (format != FileFormat::kRaw) {
    TB_ASSIGN_OR_RETURN(Pixels pixels, DecodePicture(file.text()));
    return WrapPixels(std::move(pixels));
  }
  const size_t size = file.bytes.size();
  return TensorSet::Wrap(LayoutOf({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(size)}}),
                         {{.data = file.bytes.data(), .size = size, .holder = file.owner}});
}

std::string_view TextOf(const Mapping& mapping) {
  return {reinterpret_cast<const char*>(mapping.data()), mapping.size()};
}

absl::Status SaveBuffers(TensorSet set, const std::string& path) {
  // A crop's buffers have the rest of its picture too.
  if (std::ranges::any_of(set.layout().tensors(), &TensorSpec::view)) {
    TB_ASSIGN_OR_RETURN(set, set.Clone());
  }
  std::vector<Mapping> mappings(set.layout().buffers().size());
  std::vector<std::string_view> pieces;
  for (size_t i = 0; i < mappings.size(); ++i) {
    TB_ASSIGN_OR_RETURN(mappings[i], set.MapBuffer(i, MapMode::kRead));
    pieces.push_back(TextOf(mappings[i]));
  }
  return WriteWholeFile(path, pieces);
}

absl::Status SaveElements(const Tensor& tensor, std::string_view header, const std::string& path) {
  TB_ASSIGN_OR_RETURN(const DenseElements elements, DenseElements::Of(tensor));
  return WriteWholeFile(path, {header, elements.bytes});
}

// One plane of several is saved as it is stored.
absl::StatusOr<Pixels> ChoosePixels(const TensorSet& set, const std::string& tensor_name) {
  if (set.layout().image() && tensor_name.empty()) return PixelsOfPicture(set);
  TB_ASSIGN_OR_RETURN(const Tensor tensor, ChooseTensor(set, tensor_name));
  return set.layout().image() && set.size() == 1 ? PixelsOfPicture(set) : PixelsOfTensor(tensor);
}

absl::Status SaveAs(FileFormat format, const TensorSet& set, const std::string& tensor_name,
                    const std::string& path) {
  if (format == FileFormat::kPng || format == FileFormat::kJpeg) {
    TB_ASSIGN_OR_RETURN(const Pixels pixels, ChoosePixels(set, tensor_name));
    TB_ASSIGN_OR_RETURN(const std::string picture,
                        format == FileFormat::kPng ? EncodePng(pixels) : EncodeJpeg(pixels));
    return WriteWholeFile(path, {picture});
  }
  const bool raw = format == FileFormat::kRaw;
  if (raw && tensor_name.empty() && set.size() != 1) return SaveBuffers(set, path);
  TB_ASSIGN_OR_RETURN(const Tensor tensor, ChooseTensor(set, tensor_name));
  if (raw) return SaveElements(tensor, "", path);
  if (tensor.is_tiled()) {
    return absl::InvalidArgumentError("the tensor is tiled; another ending saves the raw bytes");
  }
  TB_ASSIGN_OR_RETURN(const std::string header, FormatNpyHeader(tensor.dtype(), tensor.shape()));
  return SaveElements(tensor, header, path);
}

}  // namespace

bool NamedAsModel(const TensorFile& file) {
  const auto ends = [&file](const char* ending) {
    return absl::EndsWithIgnoreCase(file.path, ending);
  };
  return file.format == FileFormat::kByEnding &&
         (ends(".safetensors") || ends(".npz") || ends(".index.json"));
}

absl::StatusOr<TensorSet> LoadTensorFile(const TensorFile& file) {
  absl::StatusOr<TensorSet> set = LoadAs(FormatOf(file), file.path);
  if (!set.ok()) return Annotate(set.status(), Quote(file.path));
  return set;
}

absl::StatusOr<Tensor> ChooseTensor(const TensorSet& set, const std::string& name) {
  if (name.empty() && set.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there are ", set.size(), " tensors; choose one with --tensor (tbctl show lists them)"));
  }
  if (name.empty()) return set.tensor();
  absl::StatusOr<Tensor> named = set.tensor(name);
  size_t position = 0;
  return !named.ok() && absl::SimpleAtoi(name, &position) ? set.tensor(position) : named;
}

absl::Status SaveTensorFile(const TensorSet& set, const std::string& tensor_name,
                            const TensorFile& file) {
  TB_ASSIGN_OR_RETURN(const TensorSet on_host, OnHost(set));
  return Annotate(SaveAs(FormatOf(file), on_host, tensor_name, file.path), Quote(file.path));
}

}  // namespace tensorbroker::cli

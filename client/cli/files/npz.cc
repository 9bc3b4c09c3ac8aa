#include "client/cli/files/npz.h"

#include <zip.h>

#include <array>
#include <deque>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "client/cli/files/elements.h"
#include "client/cli/files/json.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/npy_header.h"
#include "client/cli/files/scales.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

using internal::Invalid;
using Archive = std::shared_ptr<zip_t>;

constexpr size_t kMaxMemberHeaderBytes = 16 << 10;  // NumPy itself refuses over 10,000.
constexpr std::string_view kMemberEnding = ".npy";

std::string ZipReason(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  return reason;
}

// One member, read from its start.
class Member {
 public:
  static absl::StatusOr<Member> Open(const Archive& archive, uint64_t index) {
    zip_file_t* const file = zip_fopen_index(archive.get(), index, 0);
    if (file == nullptr) return Invalid("it cannot be read (%s)", zip_strerror(archive.get()));
    return Member(file);
  }

  absl::StatusOr<size_t> ReadUpTo(absl::Span<char> to) const {
    const zip_int64_t count = zip_fread(file_.get(), to.data(), to.size());
    if (count < 0) return Invalid("it is damaged (%s)", zip_file_strerror(file_.get()));
    return count;
  }

  absl::Status Read(absl::Span<char> to) const {
    TB_ASSIGN_OR_RETURN(const size_t count, ReadUpTo(to));
    return count == to.size() ? absl::OkStatus() : Invalid("it is truncated");
  }

  // Only this makes libzip compare the checksum.
  absl::Status Finish() const {
    char beyond = 0;
    TB_ASSIGN_OR_RETURN(const size_t count, ReadUpTo({&beyond, 1}));
    return count == 0 ? absl::OkStatus() : Invalid("it inflates past the size that it states");
  }

 private:
  explicit Member(zip_file_t* file) : file_(file, zip_fclose) {}

  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

absl::Status ReadMember(const Archive& archive, uint64_t index, const NpyHeader& header,
                        absl::Span<char> to, Progress progress) {
  TB_ASSIGN_OR_RETURN(const Member member, Member::Open(archive, index));
  std::string skipped(header.size, '\0');
  TB_RETURN_IF_ERROR(member.Read(absl::MakeSpan(skipped)));
  for (size_t done = 0; done < to.size(); done += kBytesPerReport) {
    const absl::Span<char> part = to.subspan(done, kBytesPerReport);
    TB_RETURN_IF_ERROR(member.Read(part));
    TB_RETURN_IF_ERROR(progress(part.size()));
  }
  TB_RETURN_IF_ERROR(member.Finish());
  return PutInOrder(header, to);
}

absl::Status AddMember(const Archive& archive, const zip_stat_t& entry, ModelFile& model) {
  std::string_view name = entry.name;
  if (name.ends_with(".pkl")) {
    return Invalid("it is pickled, as torch.save writes, which can run code; use .safetensors");
  }
  if (!name.ends_with(kMemberEnding) || name == kMemberEnding)
    return Invalid("it is not a .npy file");
  name.remove_suffix(kMemberEnding.size());

  TB_ASSIGN_OR_RETURN(const Member member, Member::Open(archive, entry.index));
  std::string start(std::min<uint64_t>(entry.size, kMaxMemberHeaderBytes), '\0');
  TB_RETURN_IF_ERROR(member.Read(absl::MakeSpan(start)));
  const absl::StatusOr<NpyHeader> parsed = ParseNpyHeader(start);
  if (absl::IsUnimplemented(parsed.status())) {
    model.texts.emplace_back(name);
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(const NpyHeader header, parsed);
  TB_RETURN_IF_ERROR(CheckNpySize(header, entry.size - header.size));
  model.spec.tensors.push_back(
      {.dtype = header.dtype, .shape = header.shape, .name = std::string(name)});
  model.readers.emplace_back(std::bind_front(ReadMember, archive, entry.index, header));
  return absl::OkStatus();
}

// Takes the member that has them, if there is one, out of the model.
absl::Status ReadScales(ModelFile& model) {
  std::vector<TensorSpec>& tensors = model.spec.tensors;
  const auto member = std::ranges::find(tensors, kScalesKey, &TensorSpec::name);
  if (member == tensors.end()) return absl::OkStatus();
  const auto reader = model.readers.begin() + (member - tensors.begin());
  const uint64_t size = internal::DenseBytes(member->dtype, member->shape);
  if (size > kMaxJsonBytes)
    return Invalid("its scales take %d bytes, and the limit is %d", size, kMaxJsonBytes);
  std::string text(size, '\0');
  TB_RETURN_IF_ERROR((*reader)(absl::MakeSpan(text), [](uint64_t) { return absl::OkStatus(); }));
  tensors.erase(member);
  model.readers.erase(reader);
  return ApplyScales(text, absl::MakeSpan(tensors));
}

// Passes on libzip's progress, and stops it at an error.
struct ZipProgress {
  void Follow(zip_t* archive) {
    const auto report = [](zip_t*, double share, void* state) {
      auto& self = *static_cast<ZipProgress*>(state);
      const auto done = static_cast<uint64_t>(share * static_cast<double>(self.total));
      self.status.Update(self.progress(done - std::exchange(self.told, done)));
    };
    const auto cancel = [](zip_t*, void* state) -> int {
      return !static_cast<ZipProgress*>(state)->status.ok();
    };
    zip_register_progress_callback_with_state(archive, 0.001, report, nullptr, this);
    zip_register_cancel_callback_with_state(archive, cancel, nullptr, this);
  }

  Progress progress;
  uint64_t total = 0;
  uint64_t told = 0;
  absl::Status status = {};
};

zip_buffer_fragment_t Fragment(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

}  // namespace

absl::StatusOr<ModelFile> OpenNpz(InputFile file) {
  int code = 0;
  zip_t* const opened = zip_fdopen(file.fd.get(), 0, &code);
  if (opened == nullptr)
    return Invalid("the archive is truncated or damaged (%s)", ZipReason(code));
  std::ignore = file.fd.release();  // libzip has closed it.
  const Archive archive(opened, zip_discard);

  ModelFile model;
  const zip_int64_t count = zip_get_num_entries(opened, 0);
  if (std::cmp_greater(count, kMaxTensors + 1)) {
    return Invalid("it has %d members, and a set has at most %d tensors", count, kMaxTensors);
  }
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(opened, index, 0, &entry) != 0) {
      return Invalid("the archive is damaged (%s)", zip_strerror(opened));
    }
    const std::string_view name = entry.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;  // Archivers add these.
    TB_RETURN_IF_ERROR(Annotate(AddMember(archive, entry, model), "member " + Quote(name)));
  }
  TB_RETURN_IF_ERROR(ReadScales(model));
  return model;
}

absl::Status WriteNpz(absl::Span<const NamedTensor> tensors, const OutputFile& file,
                      Progress progress) {
  if (file.draft().empty()) return Invalid("a .npz needs a file; a pipe can take .safetensors");
  // libzip reads these, and reports to that, only when it closes.
  std::string scales = FormatScales(tensors);
  std::vector<NamedTensor> members(tensors.begin(), tensors.end());
  if (!scales.empty()) {
    TB_ASSIGN_OR_RETURN(Tensor bytes, Tensor::Wrap({DType::kUint8, {std::ssize(scales)}},
                                                   {.data = scales.data(), .size = scales.size()}));
    members.push_back({kScalesKey, std::move(bytes)});
  }
  std::deque<std::pair<std::string, DenseElements>> contents;
  ZipProgress report{progress};
  int code = 0;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(file.draft().c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (archive == nullptr) return absl::DataLossError("cannot write it: " + ZipReason(code));
  const auto failure = [&archive] {
    return absl::DataLossError(std::string("cannot write it: ") + zip_strerror(archive.get()));
  };

  for (const auto& [name, tensor] : members) {
    absl::StatusOr<std::string> header = FormatNpyHeader(tensor.dtype(), tensor.shape());
    if (!header.ok()) {
      return Invalid("tensor %s is %s, which NumPy lacks; try .safetensors", Quote(name),
                     std::string(DTypeName(tensor.dtype())));
    }
    TB_ASSIGN_OR_RETURN(DenseElements dense, DenseElements::Of(tensor));
    const auto& [start, elements] = contents.emplace_back(*std::move(header), std::move(dense));
    report.total += elements.bytes.size();
    const std::array parts = {Fragment(start), Fragment(elements.bytes)};
    zip_source_t* const source =
        zip_source_buffer_fragment(archive.get(), parts.data(), parts.size(), /*freep=*/0);
    const zip_int64_t index = zip_file_add(
        archive.get(), (name + std::string(kMemberEnding)).c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0)
      return failure();
  }
  report.Follow(archive.get());
  if (zip_close(archive.get()) != 0) return report.status.ok() ? failure() : report.status;
  std::ignore = archive.release();
  return report.status;
}

}  // namespace tensorbroker::cli

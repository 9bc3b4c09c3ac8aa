#include "daemon/state/journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/strings/str_format.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

constexpr std::array<char, 8> kMagic = {'t', 'b', 'j', 'o', 'u', 'r', 'n', 'l'};
constexpr uint64_t kLeastBloat = 256 << 10;
constexpr uint64_t kMostJournalBytes = uint64_t{2} << 30;

struct FileHeader {
  std::array<char, 8> magic = kMagic;
  boost::endian::little_uint32_t version = kStateVersion;
  boost::endian::little_uint32_t reserved = 0;
  boost::endian::little_uint64_t start = sizeof(FileHeader);
};
static_assert(sizeof(FileHeader) == 24);

struct EntryHeader {
  boost::endian::little_uint32_t size;
  boost::endian::little_uint32_t checksum;
};

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

uint32_t Checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

absl::Status WriteAt(int fd, uint64_t offset, std::string_view bytes) {
  const ssize_t written = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (written < 0) return SystemError("writing the journal");
  if (std::cmp_less(written, bytes.size())) {
    return absl::ResourceExhaustedError("writing the journal: out of memory");
  }
  return absl::OkStatus();
}

absl::Status Damaged(std::string_view how) {
  return absl::DataLossError("the journal is damaged: " + std::string(how));
}

// Reads the whole entries of `bytes`, and gives their length.
absl::StatusOr<size_t> ParseEntries(std::string_view bytes, std::vector<v1::ChangeSet>& history) {
  size_t at = 0;
  for (EntryHeader header{}; bytes.size() - at >= sizeof(header);) {
    std::memcpy(&header, bytes.data() + at, sizeof(header));
    const std::string_view entry = bytes.substr(at + sizeof(header), header.size);
    if (entry.size() < header.size) break;
    if (Checksum(entry) != header.checksum ||
        !history.emplace_back().ParseFromArray(entry.data(), static_cast<int>(entry.size()))) {
      return Damaged(absl::StrFormat("the entry %d bytes after its start cannot be read", at));
    }
    at += sizeof(header) + entry.size();
  }
  return at;
}

}  // namespace

absl::StatusOr<Journal> Journal::Create(int fd) {
  if (ftruncate(fd, 0) != 0) return SystemError("emptying the journal");
  TB_RETURN_IF_ERROR(WriteAt(fd, 0, BytesOf(FileHeader{})));
  return Journal(fd, kStateVersion, sizeof(FileHeader), sizeof(FileHeader));
}

absl::StatusOr<Journal> Journal::Open(int fd, std::vector<v1::ChangeSet>& history) {
  FileHeader header;
  struct stat file{};
  if (fstat(fd, &file) != 0 || pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
      header.magic != kMagic) {
    return Damaged("it has no header");
  }
  if (header.version == 0 || header.version > kStateVersion) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the saved state has version %d, and this release reads versions 1 to %d",
                        header.version.value(), kStateVersion));
  }
  const uint64_t start = header.start;
  const auto size = static_cast<uint64_t>(file.st_size);
  if (start < sizeof(header) || start > size || size - start > kMostJournalBytes) {
    return Damaged("its start is out of range");
  }
  std::string bytes(size - start, '\0');
  if (std::cmp_not_equal(pread(fd, bytes.data(), bytes.size(), static_cast<off_t>(start)),
                         bytes.size())) {
    return Damaged("it cannot be read whole");
  }
  TB_ASSIGN_OR_RETURN(const size_t whole, ParseEntries(bytes, history));
  if (ftruncate(fd, static_cast<off_t>(start + whole)) != 0) {
    return SystemError("cutting the journal");
  }
  return Journal(fd, header.version, start, start + whole);
}

absl::Status Journal::Append(const v1::ChangeSet& change_set) {
  std::string entry = change_set.SerializeAsString();
  entry.insert(0, BytesOf(EntryHeader{static_cast<uint32_t>(entry.size()), Checksum(entry)}));
  TB_RETURN_IF_ERROR(WriteAt(fd_, end_, entry));
  end_ += entry.size();
  return absl::OkStatus();
}

bool Journal::bloated() const { return end_ - start_ > 2 * snapshot_size_ + kLeastBloat; }

absl::Status Journal::Compact(const v1::ChangeSet& snapshot) {
  const uint64_t start = end_;
  TB_RETURN_IF_ERROR(Append(snapshot));
  TB_RETURN_IF_ERROR(WriteAt(fd_, 0, BytesOf(FileHeader{.start = start})));
  version_ = kStateVersion;
  start_ = start;
  snapshot_size_ = end_ - start;
  // If this fails, only memory is wasted.
  fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, sizeof(FileHeader),
            static_cast<off_t>(start - sizeof(FileHeader)));
  return absl::OkStatus();
}

void Journal::Abandon() const { std::ignore = ftruncate(fd_, 0); }

}  // namespace tensorbroker::daemon

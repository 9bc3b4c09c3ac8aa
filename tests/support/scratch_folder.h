// A new temporary folder, which is removed with all that is in it.

#ifndef TENSORBROKER_TESTS_SUPPORT_SCRATCH_FOLDER_H_
#define TENSORBROKER_TESTS_SUPPORT_SCRATCH_FOLDER_H_

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace tensorbroker::test {

class ScratchFolder {
 public:
  ScratchFolder() {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string Path(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tensorbroker-XXXXXX";
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_SCRATCH_FOLDER_H_

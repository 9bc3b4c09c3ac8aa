// An input is a PNG or JPEG file. Whatever is read must be written as a PNG of the same pixels.

#include "client/cli/files/codecs.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/picture.h"
#include "shm/text.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {

using test::Must;

std::vector<std::string> Seeds() {
  using std::string_literals::operator""s;
  std::vector<std::string> seeds;
  for (const char* name : {"/rgba.png", "/palette.png", "/deep.png", "/ORANGE.JPEG", "/blocks.jpg"})
    seeds.emplace_back(Must(cli::ReadWholeFile(SAMPLES + std::string(name))).text());
  seeds.back().insert(2,
                      "\xff\xe1\0\x1c"
                      "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6"s);
  return seeds;
}

void Try(std::string_view input) {
  constexpr size_t kMostBytesWritten = 1 << 16;
  const absl::StatusOr<cli::Pixels> pixels = cli::DecodePicture(input);
  if (!pixels.ok()) return Check(IsPlainText(pixels.status().ToString()));
  if (pixels->bytes.size() > kMostBytesWritten) return;
  Check(Must(cli::DecodePng(Must(cli::EncodePng(*pixels)))).bytes == pixels->bytes);
}

}  // namespace tensorbroker::fuzz

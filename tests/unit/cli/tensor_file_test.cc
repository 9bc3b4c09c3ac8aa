// The files in data/ were written by NumPy and Pillow: see data/make.py.

#include "client/cli/files/tensor_file.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/picture.h"
#include "tensorbroker/image.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::cli {
namespace {

namespace fs = std::filesystem;
using test::Must;

std::string Contents(const std::string& path) {
  return std::string(Must(ReadWholeFile(path)).text());
}
std::string Sample(const std::string& name) { return Contents(CLI_TEST_DATA + name); }
absl::StatusOr<TensorSet> LoadSample(const std::string& name) {
  return LoadTensorFile({CLI_TEST_DATA + name});
}

class TensorFileTest : public testing::Test {
 protected:
  absl::StatusOr<TensorSet> Load(const std::string& name, const std::string& contents) const {
    std::ofstream(dir_.Path(name)) << contents;
    return LoadTensorFile({dir_.Path(name)});
  }

  std::string Saved(const TensorSet& set, const std::string& name, const std::string& tensor = "") {
    Must(SaveTensorFile(set, tensor, {dir_.Path(name)}));
    return Contents(dir_.Path(name));
  }

  test::ScratchFolder dir_;
};

TEST_F(TensorFileTest, WritesTheBytesThatNumPyWrites) {
  for (const char* name :
       {"plain.npy", "complex.npy", "bool.npy", "half.npy", "scalar.npy", "empty.npy"}) {
    EXPECT_EQ(Saved(Must(LoadSample(name)), "out.npy"), Sample(name)) << name;
  }
}

TEST_F(TensorFileTest, EveryFormOfAnArrayLoadsAlike) {
  for (const char* name : {"plain.npy", "fortran.npy", "big_endian.npy", "fortran_big_endian.npy",
                           "version2.npy", "version3.npy"}) {
    const TensorMapping mapping = Must(Must(Must(LoadSample(name)).tensor()).Map(MapMode::kRead));
    EXPECT_THAT(mapping.shape(), testing::ElementsAre(2, 3, 4)) << name;
    for (float wanted = 0; const float value : Must(mapping.elements<const float>())) {
      ASSERT_EQ(value, wanted++) << name;
    }
  }
  EXPECT_EQ(Saved(Must(LoadSample("complex_big_endian.npy")), "out.npy"), Sample("complex.npy"));
}

TEST_F(TensorFileTest, SaysWhyAnArrayIsNotATensor) {
  EXPECT_ERROR(LoadSample("objects.npy"), kInvalidArgument, "pickled");
  EXPECT_ERROR(LoadSample("pickle.npy"), kInvalidArgument, "pickled");
  EXPECT_ERROR(LoadSample("structured.npy"), kInvalidArgument, "structured array");
  EXPECT_ERROR(LoadSample("text.npy"), kUnimplemented, "dtype \"<U1\"");
  EXPECT_ERROR(LoadSample("zip.npy"), kInvalidArgument, ".npz");
  EXPECT_ERROR(LoadSample("rank9.npy"), kInvalidArgument, "more than 8 axes");
  EXPECT_ERROR(Load("two.npy", Sample("plain.npy") + Sample("plain.npy")), kInvalidArgument,
               "more than one array");
}

TEST_F(TensorFileTest, RefusesAFileCutAnywhere) {
  const std::string array = Sample("version2.npy");
  for (size_t size = 0; size < array.size(); ++size) {
    EXPECT_ERROR(Load("cut.npy", array.substr(0, size)), kInvalidArgument, "truncated") << size;
  }
  for (const char* name : {"rgb.png", "noise.jpg", "ORANGE.JPEG"}) {
    const std::string picture = Sample(name);
    for (size_t size = 4; size + 4 < picture.size(); size += 3) {
      EXPECT_ERROR(Load(name, picture.substr(0, size)), kInvalidArgument, "truncated")
          << name << size;
    }
  }
}

TEST_F(TensorFileTest, RefusesHugeClaimedSizes) {
  const auto claim = [](const char* shape) {
    return absl::StrReplaceAll(Sample("plain.npy"),
                               {{"(2, 3, 4), }" + std::string(16, ' '), shape}});
  };
  EXPECT_ERROR(Load("a.npy", claim("(100000000000,), }          ")), kInvalidArgument, "truncated");
  EXPECT_ERROR(Load("a.npy", claim("(4294967296, 4294967296), } ")), kInvalidArgument, "shape");
  std::string png = Sample("grey.png");
  png.replace(16, 8, "\0\0\x4e\x20\0\0\x4e\x20", 8);
  boost::crc_32_type checksum;
  checksum.process_bytes(&png[12], 17);
  boost::endian::store_big_u32(reinterpret_cast<uint8_t*>(&png[29]), checksum.checksum());
  EXPECT_ERROR(Load("a.png", png), kInvalidArgument, "20000x20000 is over the limit");
}

TEST_F(TensorFileTest, ReadsPngAsPillowDoesAndWritesItBack) {
  for (const std::string name : {"rgb", "rgba", "grey", "grey_alpha", "palette", "deep"}) {
    const TensorSet picture = Must(LoadSample(name + ".png"));
    EXPECT_EQ(Saved(picture, "out.npy"), Sample(name + ".npy")) << name;
    EXPECT_EQ(Saved(Must(Load("b.PNG", Saved(picture, "a.png"))), "out.npy"),
              Sample(name + ".npy"));
  }
}

TEST_F(TensorFileTest, ReadsAndWritesJpegWhateverItsEnding) {
  const TensorSet first = Must(LoadSample("ORANGE.JPEG"));
  for (const TensorSet& set : {first, Must(Load("misnamed.png", Saved(first, "a.jpg")))}) {
    EXPECT_EQ(set.layout().ToString(), "RGB 48x32");
    const std::string pixels = Saved(set, "pixels");
    EXPECT_NEAR(static_cast<uint8_t>(pixels[0]), 200, 3);
    EXPECT_NEAR(static_cast<uint8_t>(pixels[2]), 50, 3);
  }
}

TEST_F(TensorFileTest, RefusesAPngWithAnyBitOfItsPixelsChanged) {
  const std::string good = Sample("rgba.png");
  for (size_t at = good.find("IDAT") + 4; at < good.find("IEND") - 4; ++at) {
    std::string bad = good;
    bad[at] ^= 1;
    EXPECT_ERROR(Load("a.png", bad), kInvalidArgument, "damaged (") << at;
  }
}

TEST_F(TensorFileTest, TurnsAJpegUprightAsItsExifSays) {
  using std::string_literals::operator""s;
  // The width, and which of the six numbered blocks are at the top left and the top right.
  const auto corners = [&](const std::string& exif) {
    const std::string segment = "\xff\xe1\0"s + static_cast<char>(exif.size() + 8) + "Exif\0\0"s;
    const TensorSet set = Must(Load("a.jpg", Sample("blocks.jpg").insert(2, segment + exif)));
    const std::string pixels = Saved(set, "raw");
    const int64_t width = Must(set.tensor()).shape()[1];
    return absl::StrCat(width, ":", pixels[0] / 20, pixels[width - 1] / 20);
  };
  const char* const wanted[] = {"24:02", "24:02", "24:20", "24:53", "24:35",
                                "16:03", "16:30", "16:52", "16:25", "24:02"};
  for (char value = 0; value < 10; ++value) {
    const std::string big = "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + value;
    const std::string little = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + value + '\0';
    EXPECT_EQ(corners(big), wanted[+value]);
    EXPECT_EQ(corners(little), wanted[+value]);
    for (size_t size = 0; size < big.size(); ++size)
      EXPECT_EQ(corners(big.substr(0, size)), "24:02");
  }
}

TEST_F(TensorFileTest, SavesAPaddedBgrPictureAsRgb) {
  const TensorSet bgr = Must(TensorSet::CreateLocal(Bgr(1, 2, {.row_alignment = 64})));
  Must(Must(bgr.tensor()).CopyFrom("abcdef", 6));
  EXPECT_EQ(Saved(bgr, "raw"), "abcdef");
  EXPECT_EQ(Saved(Must(Load("b.png", Saved(bgr, "a.png"))), "raw"), "cbafed");
}

TEST_F(TensorFileTest, SavesEachOrderOfFourBytesRedFirst) {
  for (const auto& [format, saved] :
       {std::pair(PixelFormat::kBgrx, "cba"), {PixelFormat::kArgb, "bcda"}}) {
    const TensorSet pixel = Must(TensorSet::CreateLocal(ImageLayout(format, 1, 1)));
    Must(Must(pixel.tensor()).CopyFrom("abcd", 4));
    EXPECT_EQ(Saved(Must(Load("b.png", Saved(pixel, "a.png"))), "raw"), saved);
  }
}

// Orange is (255, 128, 0). By BT.601 it has Y 146, U 53 and V 193; by BT.709, 141, 59 and 189.
int SampleOfOrange(char channel, bool bt709) {
  const std::string_view channels = "YUVRGBAX";
  return (bt709 ? std::array{141, 59, 189, 255, 128, 0, 255, 9}
                : std::array{146, 53, 193, 255, 128, 0, 255, 9})[channels.find(channel)];
}

void PaintOrange(const Tensor& plane, const std::string& format, bool bt709) {
  const bool mosaic = format.ends_with('8') || (format.ends_with("16") && format[0] != 'N');
  const std::string order = plane.name() == "pixels" ? format.substr(0, 4) : plane.name();
  const int64_t row = plane.element_count() / plane.shape()[0];
  std::string bytes;
  for (int64_t at = 0; at < plane.element_count(); ++at) {
    const size_t place = mosaic ? at / row % 2 * 2 + at % row % 2 : at % order.size();
    if (format == "RGB565") {
      bytes += {'\0', '\xfc'};
    } else {
      bytes.append(BitsOf(plane.dtype()) / 8,
                   static_cast<char>(SampleOfOrange(order[place], bt709)));
    }
  }
  Must(plane.CopyFrom(bytes.data(), bytes.size()));
}

TEST_F(TensorFileTest, SavesEveryPixelFormatInItsColours) {
  for (int number = 1; number <= static_cast<int>(PixelFormat::kBggr16); ++number) {
    const std::string format(PixelFormatName(static_cast<PixelFormat>(number)));
    if (format.starts_with("GRAY")) continue;
    for (const int height : {3, 577}) {
      const TensorSet picture = Must(TensorSet::CreateLocal(
          ImageLayout(static_cast<PixelFormat>(number), 5, height, {.row_alignment = 32})));
      for (size_t plane = 0; plane < picture.size(); ++plane)
        PaintOrange(Must(picture.tensor(plane)), format, height > 576);
      for (const char* name : {"a.png", "a.jpg"}) {
        const Pixels saved = Must(DecodePicture(Saved(picture, name))).Narrow().Select({0, 1, 2});
        ASSERT_EQ(saved.bytes.size(), 5 * height * 3) << format;
        for (size_t at = 0; at < saved.bytes.size(); ++at)
          ASSERT_NEAR(saved.bytes[at], SampleOfOrange("RGB"[at % 3], false), 12) << format << name;
      }
    }
  }
}

TEST_F(TensorFileTest, ASetNeedsATensorChosenUnlessItIsSavedRaw) {
  const TensorSet nv12 = Must(TensorSet::CreateLocal(Nv12(4, 2)));
  EXPECT_ERROR(SaveTensorFile(nv12, "", {dir_.Path("a.npy")}), kInvalidArgument, "--tensor");
  EXPECT_EQ(Saved(nv12, "a.nv12").size(), 12);
  EXPECT_EQ(Saved(nv12, "y", "Y").size(), 8);
  EXPECT_EQ(Saved(nv12, "uv", "1").size(), 4);
}

TEST_F(TensorFileTest, OtherFilesAreBytes) {
  for (const std::string& bytes :
       {std::string(), std::string("a\0b", 3), std::string(3 << 20, 'x')}) {
    EXPECT_TRUE(Saved(Must(Load("in.bin", bytes)), "out") == bytes) << bytes.size();
  }
  EXPECT_ERROR(LoadTensorFile({dir_.path()}), kFailedPrecondition, "directory");
  EXPECT_ERROR(LoadTensorFile({dir_.Path("absent")}), kNotFound, "absent");
  EXPECT_ERROR(Load("a.png", ""), kInvalidArgument, "empty");
}

TEST_F(TensorFileTest, AFailedSaveLeavesTheOldFileAndNoOther) {
  const TensorSet floats = Must(LoadSample("plain.npy"));
  std::ofstream(dir_.Path("a.png")) << "old";
  EXPECT_ERROR(SaveTensorFile(floats, "", {dir_.Path("a.png")}), kInvalidArgument, "use .npy");

  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {50, before.rlim_max};
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status cut_short = SaveTensorFile(floats, "", {dir_.Path("a.png"), FileFormat::kNpy});
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_FALSE(cut_short.ok());
  EXPECT_EQ(Contents(dir_.Path("a.png")), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(dir_.path()), {}), 1);
}

TEST_F(TensorFileTest, AReplacedFileKeepsItsOwnerAndMode) {
  const std::string path = dir_.Path("a.npy");
  const uid_t owner = geteuid() == 0 ? 1001 : geteuid();
  std::ofstream(path) << "old";
  ASSERT_EQ(chown(path.c_str(), owner, -1), 0);
  ASSERT_EQ(chmod(path.c_str(), 0666), 0);
  Saved(Must(LoadSample("plain.npy")), "a.npy");
  struct stat saved = {};
  ASSERT_EQ(stat(path.c_str(), &saved), 0);
  EXPECT_EQ(saved.st_uid, owner);
  EXPECT_EQ(saved.st_mode & 0777, 0666);
}

TEST_F(TensorFileTest, SavesThroughASymbolicLink) {
  std::ofstream(dir_.Path("target")) << "old";
  fs::create_symlink("target", dir_.Path("link.npy"));
  Saved(Must(LoadSample("plain.npy")), "link.npy");
  EXPECT_EQ(Contents(dir_.Path("target")), Sample("plain.npy"));
}

}  // namespace
}  // namespace tensorbroker::cli

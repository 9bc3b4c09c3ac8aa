#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>

// These need <cstdio> before them.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "client/cli/files/codecs.h"
#include "client/cli/files/exif.h"
#include "shm/layout/arithmetic.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr int kJpegQuality = 95;
constexpr int kMaxScans = 500;  // Real files have about ten, and each is a pass over the picture.
constexpr int kExifMarker = JPEG_APP0 + 1;

struct JpegErrors : jpeg_error_mgr {
  JpegErrors() {
    jpeg_std_error(this);
    error_exit = Fail;
    emit_message = Warn;
  }

  [[noreturn]] static void Fail(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegErrors*>(jpeg->err);
    self.format_message(jpeg, self.reason.data());
    std::longjmp(self.target, 1);
  }

  // After these, libjpeg would invent pixels. Others are harmless, and webcams often cause them.
  static void Warn(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
      Fail(jpeg);
  }

  static void LimitScans(j_common_ptr jpeg) {
    if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number <= kMaxScans) return;
    auto& self = *static_cast<JpegErrors*>(jpeg->err);
    std::snprintf(self.reason.data(), self.reason.size(), "it has over %d scans", kMaxScans);
    std::longjmp(self.target, 1);
  }

  std::jmp_buf target;
  std::array<char, JMSG_LENGTH_MAX> reason = {};
};

Orientation OrientationOf(const jpeg_decompress_struct& jpeg) {
  constexpr std::string_view kExifHeader("Exif\0\0", 6);
  for (const jpeg_marker_struct* each = jpeg.marker_list; each != nullptr; each = each->next) {
    const std::string_view body(reinterpret_cast<const char*>(each->data), each->data_length);
    if (body.starts_with(kExifHeader)) return ExifOrientation(body.substr(kExifHeader.size()));
  }
  return {};
}

// The inks are stored inverted, as Photoshop began and other programs follow.
Pixels CmykToRgb(Pixels inks) {
  for (size_t pixel = 0; pixel < inks.bytes.size(); pixel += 4) {
    uint8_t* const ink = &inks.bytes[pixel];
    for (int channel = 0; channel < 3; ++channel)
      ink[channel] = (ink[channel] * ink[3] + 127) / 255;
  }
  return inks.Select({0, 1, 2});
}

}  // namespace

absl::StatusOr<Pixels> DecodeJpeg(std::string_view file) {
  JpegErrors errors;
  jpeg_progress_mgr progress = {};
  progress.progress_monitor = JpegErrors::LimitScans;
  jpeg_decompress_struct jpeg = {};
  jpeg.err = &errors;
  const ScopeExit destroy([&jpeg] { jpeg_destroy_decompress(&jpeg); });
  const auto damaged = [&errors] {
    return internal::Invalid("the picture is truncated, damaged or of a rare kind (%s)",
                             errors.reason.data());
  };

  const auto read_header = [&] {
    jpeg_create_decompress(&jpeg);
    jpeg.progress = &progress;
    jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&jpeg, kExifMarker, 0xffff);
    jpeg_read_header(&jpeg, TRUE);
    if (jpeg.out_color_space == JCS_UNKNOWN) jpeg.out_color_space = JCS_RGB;  // Which is refused.
    jpeg_calc_output_dimensions(&jpeg);
  };
  if (!CallOrJump(errors.target, read_header)) return damaged();
  const Orientation orientation = OrientationOf(jpeg);

  TB_ASSIGN_OR_RETURN(
      Pixels pixels, Pixels::Create(jpeg.output_width, jpeg.output_height, jpeg.output_components));
  const auto read_rows = [&] {
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < jpeg.output_height) {
      uint8_t* row = pixels.row(jpeg.output_scanline);
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_decompress(&jpeg);
  };
  if (!CallOrJump(errors.target, read_rows)) return damaged();
  if (pixels.channels == 4) pixels = CmykToRgb(std::move(pixels));
  return Upright(std::move(pixels), orientation);
}

absl::StatusOr<std::string> EncodeJpeg(const Pixels& pixels) {
  if (pixels.width > JPEG_MAX_DIMENSION || pixels.height > JPEG_MAX_DIMENSION) {
    return internal::Invalid("JPEG has no side over %d; use .png", JPEG_MAX_DIMENSION);
  }
  const bool grey = pixels.channels < 3;
  Pixels opaque = pixels.Narrow().Select(grey ? std::vector{0} : std::vector{0, 1, 2});

  JpegErrors errors;
  jpeg_compress_struct jpeg = {};
  jpeg.err = &errors;
  uint8_t* file = nullptr;
  unsigned long size = 0;
  const ScopeExit destroy([&jpeg] { jpeg_destroy_compress(&jpeg); });
  const auto write = [&] {
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file, &size);
    jpeg.image_width = opaque.width;
    jpeg.image_height = opaque.height;
    jpeg.input_components = opaque.channels;
    jpeg.in_color_space = grey ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, kJpegQuality, TRUE);
    jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1;  // Colour at full size.
    jpeg_start_compress(&jpeg, TRUE);
    for (int y = 0; y < opaque.height; ++y) {
      uint8_t* row = opaque.row(y);
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
  };
  if (!CallOrJump(errors.target, write)) {  // `file` may be stale now, so it is not freed.
    return absl::InternalError(std::string("cannot encode the picture: ") + errors.reason.data());
  }
  const ScopeExit free_file([file] { std::free(file); });
  return std::string(reinterpret_cast<const char*>(file), size);
}

}  // namespace tensorbroker::cli

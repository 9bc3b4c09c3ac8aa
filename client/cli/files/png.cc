#include <png.h>

#include <array>
#include <bit>
#include <cstdio>

#include "client/cli/files/codecs.h"
#include "shm/layout/arithmetic.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

struct PngErrors {
  [[noreturn]] static void Fail(png_structp png, png_const_charp why) {
    auto& self = *static_cast<PngErrors*>(png_get_error_ptr(png));
    std::snprintf(self.reason.data(), self.reason.size(), "%s", why);
    std::longjmp(self.target, 1);
  }
  static void Ignore(png_structp, png_const_charp) {}

  std::jmp_buf target;
  std::array<char, 128> reason = {};
};

void ReadPngBytes(png_structp png, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) png_error(png, "it ends early");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
}

// It has room for them, so nothing is thrown through libpng.
void WritePngBytes(png_structp png, png_bytep bytes, size_t count) {
  auto& file = *static_cast<std::string*>(png_get_io_ptr(png));
  if (file.capacity() - file.size() < count) png_error(png, "it is larger than its pixels");
  file.append(reinterpret_cast<const char*>(bytes), count);
}

void UseOwnByteOrder(png_structp png) {
  if (std::endian::native == std::endian::little) png_set_swap(png);
}

}  // namespace

absl::StatusOr<Pixels> DecodePng(std::string_view file) {
  PngErrors errors;
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &errors, PngErrors::Fail, PngErrors::Ignore);
  png_infop info = png_create_info_struct(png);
  const ScopeExit destroy([&] { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr) return absl::ResourceExhaustedError("no memory to decode the picture");
  const auto damaged = [&errors] {
    return internal::Invalid("the picture is truncated or damaged (%s)",
                             Escape(errors.reason.data()));
  };

  int passes = 0;
  const auto read_header = [&] {
    png_set_read_fn(png, &file, ReadPngBytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Text, and profiles.
    png_read_info(png, info);
    // The one transparent colour of any other kind adds no channel.
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE) {
      png_set_palette_to_rgb(png);
    } else if (png_get_bit_depth(png, info) < 8) {
      png_set_expand_gray_1_2_4_to_8(png);
    }
    UseOwnByteOrder(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  };
  if (!CallOrJump(errors.target, read_header)) return damaged();

  TB_ASSIGN_OR_RETURN(
      Pixels pixels, Pixels::Create(png_get_image_width(png, info), png_get_image_height(png, info),
                                    png_get_channels(png, info), png_get_bit_depth(png, info) / 8));
  const auto read_rows = [&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < pixels.height; ++y) png_read_row(png, pixels.row(y), nullptr);
    }
    png_read_end(png, nullptr);
  };
  if (!CallOrJump(errors.target, read_rows)) return damaged();
  return pixels;
}

absl::StatusOr<std::string> EncodePng(const Pixels& pixels) {
  constexpr std::array kColourTypes = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                       PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
  PngErrors errors;
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, &errors, PngErrors::Fail, PngErrors::Ignore);
  png_infop info = png_create_info_struct(png);
  const ScopeExit destroy([&] { png_destroy_write_struct(&png, &info); });
  if (info == nullptr) return absl::ResourceExhaustedError("no memory to encode the picture");

  std::string file;
  const size_t filtered = pixels.bytes.size() + pixels.height;
  file.reserve(filtered + filtered / 4 + 1024);  // Deflate adds at most an eighth.
  const auto write = [&] {
    png_set_write_fn(png, &file, WritePngBytes, [](png_structp) {});
    png_set_IHDR(png, info, pixels.width, pixels.height, 8 * pixels.sample_bytes,
                 kColourTypes[pixels.channels - 1], PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    UseOwnByteOrder(png);
    for (int y = 0; y < pixels.height; ++y) png_write_row(png, pixels.row(y));
    png_write_end(png, nullptr);
  };
  if (CallOrJump(errors.target, write)) return file;
  return absl::InternalError("cannot encode the picture: " + Escape(errors.reason.data()));
}

}  // namespace tensorbroker::cli

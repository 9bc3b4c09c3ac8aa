// A tensor's values as text.

#include <algorithm>
#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/src/guard.h"
#include "client/src/tensor/element.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {
namespace {

constexpr int kMaxPrintPrecision = 17;

// Stands for the indices that edge_items leaves out.
constexpr int64_t kElided = -1;

class Printer {
 public:
  Printer(const TensorMapping& values, const PrintOptions& options, std::ostream& out)
      : values_(values),
        options_(options),
        out_(out),
        strides_(internal::PositionStrides(values.dtype(), values.strides())) {}

  // A first pass finds the widest value, so that no pass needs to keep any.
  void Run() {
    if (internal::ElementCount(values_.shape()) == 0) return;
    if (options_.align_columns) Walk(0, 0);
    measuring_ = false;
    Walk(0, 0);
    if (values_.shape().empty()) Write(options_.row_delimiter);
  }

 private:
  void Walk(size_t axis, int64_t position) {
    const size_t rank = values_.shape().size();
    if (axis == rank) return WriteCell(Format(position));
    const bool is_row = axis + 1 == rank;
    ForEachShown(values_.shape()[axis], [&](int64_t index) {
      if (index != 0 && is_row) Write(options_.element_delimiter);
      if (index != 0 && axis + 2 < rank) Write(options_.row_delimiter);
      if (index != kElided) return Walk(axis + 1, position + index * strides_[axis]);
      is_row ? Write("...") : Write("..." + options_.row_delimiter);
    });
    if (is_row) Write(options_.row_delimiter);
  }

  template <typename Visit>
  void ForEachShown(int64_t extent, const Visit& visit) const {
    const int64_t edge = options_.edge_items;
    for (int64_t index = 0; index < extent; ++index) {
      if (edge != 0 && index == edge && extent - edge > edge) {
        visit(kElided);
        index = extent - edge;
      }
      visit(index);
    }
  }

  std::string Format(int64_t position) const {
    const std::byte* const base = values_.data();
    switch (values_.dtype()) {
      case DType::kInt64:
        return absl::StrCat(internal::LoadAs<int64_t>(base + position));
      case DType::kUint64:
        return absl::StrCat(internal::LoadAs<uint64_t>(base + position));
      case DType::kComplex64:
        return FormatComplex<float>(base + position);
      case DType::kComplex128:
        return FormatComplex<double>(base + position);
      default:
        const internal::ElementCodec& codec = *internal::CodecOf(values_.dtype());
        const double value = codec.load(base, position);
        return codec.floating ? Sprintf("%.*g", Digits(), value)
                              : absl::StrCat(static_cast<int64_t>(value));
    }
  }

  template <typename T>
  std::string FormatComplex(const std::byte* value) const {
    return Sprintf("%.*g%+.*gj", Digits(), internal::LoadAs<T>(value), Digits(),
                   internal::LoadAs<T>(value + sizeof(T)));
  }

  int Digits() const {
    if (options_.precision != 0) return options_.precision;
    const bool doubles =
        values_.dtype() == DType::kFloat64 || values_.dtype() == DType::kComplex128;
    return doubles ? kMaxPrintPrecision : std::numeric_limits<float>::max_digits10;
  }

  void WriteCell(const std::string& text) {
    if (measuring_) width_ = std::max(width_, text.size());
    Write(std::string(width_ - std::min(width_, text.size()), ' ') + text);
  }

  void Write(const std::string& text) {
    if (!measuring_) out_.write(text.data(), static_cast<std::streamsize>(text.size()));
  }

  const TensorMapping& values_;
  const PrintOptions& options_;
  std::ostream& out_;
  const Dims strides_;
  bool measuring_ = true;
  size_t width_ = 0;
};

}  // namespace

absl::Status Tensor::Print(std::ostream& out, const PrintOptions& options) const {
  return internal::Guard(*this, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckViewable());
    if (options.precision < 0 || options.precision > kMaxPrintPrecision || options.edge_items < 0) {
      return internal::Invalid(
          "precision (%d) must be from 0 to %d, and edge_items (%d) not negative",
          options.precision, kMaxPrintPrecision, options.edge_items);
    }
    TB_ASSIGN_OR_RETURN(TensorMapping values,
                        (options.padding ? WithPadding() : *this).Map(MapMode::kRead));
    try {
      Printer(values, options, out).Run();
    } catch (const std::exception&) {
      return absl::DataLossError("the output stream threw");
    }
    TB_RETURN_IF_ERROR(values.Unmap());
    return out ? absl::OkStatus() : absl::DataLossError("the output stream failed");
  });
}

}  // namespace tensorbroker

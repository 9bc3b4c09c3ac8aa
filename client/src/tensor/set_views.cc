// Views of whole sets: crops, parts, and frames made of views.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/view_storage.h"
#include "shm/format.h"
#include "shm/layout/pixel_formats.h"
#include "shm/status_macros.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/image.h"

namespace tensorbroker {

namespace {

using internal::ViewStorage;

// The pixels of one axis from `start` up to `end`.
struct PixelRange {
  int64_t start;
  int64_t end;
};

// Those that a span touches, in whole groups of `step`.
PixelRange PixelsOf(double start, double length, int64_t extent, int64_t step) {
  const auto inside = [extent](double place) {
    return static_cast<int64_t>(std::clamp<double>(place, 0, static_cast<double>(extent)));
  };
  const int64_t first = inside(std::floor(start));
  const int64_t end = inside(std::ceil(start + length));
  if (length <= 0 || end <= first) return {0, 0};
  return {first / step * step, std::min((end + step - 1) / step * step, extent)};
}

absl::StatusOr<TensorSet> CropPicture(const TensorSet& picture, const Rectangle& box) {
  const std::optional<ImageTag>& image = picture.layout().image();
  if (!image) {
    return absl::FailedPreconditionError(
        Sprintf("only a picture can be cropped, and this is %s; slice its tensor, or make it with "
                "an ImageLayout",
                picture.layout().ToString()));
  }
  if (!std::isfinite(box.x + box.y + box.width + box.height))
    return absl::InvalidArgumentError("the box has a number that is not finite");
  const internal::PixelFormatInfo& format = *internal::InfoOf(image->format);
  const internal::PlaneInfo& coarsest = format.planes.back();
  const bool mosaic = image->format >= PixelFormat::kRggb8 && image->format <= PixelFormat::kBggr16;
  const PixelRange columns =
      PixelsOf(box.x, box.width, image->width, mosaic || coarsest.in_pairs ? 2 : coarsest.across);
  const PixelRange rows = PixelsOf(box.y, box.height, image->height, mosaic ? 2 : coarsest.down);
  if (columns.end == 0 || rows.end == 0) {
    return absl::OutOfRangeError(
        Sprintf("a box of %g by %g at %g, %g has no pixel of a picture of %d by %d", box.width,
                box.height, box.x, box.y, image->width, image->height));
  }
  LayoutSpec spec{.image =
                      ImageTag{image->format, columns.end - columns.start, rows.end - rows.start}};
  spec.name_table = picture.layout().spec().name_table;
  spec.tensors.reserve(format.planes.size());
  for (const internal::PlaneInfo& plane : format.planes) {
    const int64_t right = (columns.end + plane.across - 1) / plane.across;
    TB_ASSIGN_OR_RETURN(Tensor view, picture.tensor(spec.tensors.size()));
    TB_ASSIGN_OR_RETURN(
        view, view.Slice(0, rows.start / plane.down, (rows.end + plane.down - 1) / plane.down));
    TB_ASSIGN_OR_RETURN(view, view.Slice(1, columns.start / plane.across,
                                         right + (plane.in_pairs ? right % 2 : 0)));
    spec.tensors.push_back(view.spec());
  }
  TB_ASSIGN_OR_RETURN(internal::StorageRef crop, ViewStorage::Of(picture.storage(), std::move(spec),
                                                                 columns.start, rows.start));
  return TensorSet(std::move(crop));
}

absl::StatusOr<TensorSet> PartOf(const TensorSet& set, size_t index) {
  const absl::Span<const PartSpec> parts = set.layout().parts();
  if (index >= parts.size()) {
    return absl::NotFoundError(
        Sprintf("there is no part number %d; the set has %d", index, parts.size()));
  }
  size_t first = 0;
  for (const PartSpec& earlier : parts.first(index)) first += earlier.tensors;
  const absl::Span<const TensorSpec> tensors =
      set.layout().tensors().subspan(first, parts[index].tensors);
  LayoutSpec spec{.tensors = {tensors.begin(), tensors.end()},
                  .image = parts[index].image,
                  .name_table = set.layout().spec().name_table};
  const std::string prefix = absl::StrCat(index, "/");
  for (TensorSpec& tensor : spec.tensors) {
    if (tensor.name.starts_with(prefix)) tensor.name.erase(0, prefix.size());
  }
  TB_ASSIGN_OR_RETURN(internal::StorageRef part, ViewStorage::Of(set.storage(), std::move(spec),
                                                                 parts[index].x, parts[index].y));
  return TensorSet(std::move(part));
}

absl::Status CheckStory(const internal::StorageRef& storage) {
  if (!storage) return internal::EmptyHandleError();
  if (storage->facts() != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this is not a frame of a stream, and was not made from one");
}

absl::StatusOr<Frame> AsFrame(const absl::StatusOr<TensorSet>& set) {
  return set.ok() ? Frame::From(*set) : set.status();
}

}  // namespace

absl::StatusOr<TensorSet> TensorSet::Crop(const Rectangle& box) const {
  return internal::Guard(
      *this, [&] { return storage_ ? CropPicture(*this, box) : internal::EmptyHandleError(); });
}

absl::StatusOr<TensorSet> TensorSet::View(LayoutSpec spec) const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<TensorSet> {
    if (!storage_) return internal::EmptyHandleError();
    TB_RETURN_IF_ERROR(spec.error);
    const auto is_placed = [this](const TensorSpec& tensor) {
      return tensor.buffer < layout().buffers().size() && tensor.offset != kNextOffset &&
             layout().buffers()[tensor.buffer].size != 0;
    };
    if (!spec.buffers.empty() || !spec.segments.empty() ||
        !std::ranges::all_of(spec.tensors, is_placed)) {
      return absl::InvalidArgumentError(
          Sprintf("a view has no buffers or segments of its own, and each tensor has an offset in "
                  "one of the set's %d buffers",
                  layout().buffers().size()));
    }
    TB_ASSIGN_OR_RETURN(internal::StorageRef view, ViewStorage::Of(storage_, std::move(spec)));
    return TensorSet(std::move(view));
  });
}

absl::StatusOr<TensorSet> TensorSet::part(size_t index) const {
  return internal::Guard(
      *this, [&] { return storage_ ? PartOf(*this, index) : internal::EmptyHandleError(); });
}

absl::StatusOr<Frame> Frame::Crop(const Rectangle& box) const {
  return AsFrame(TensorSet::Crop(box));
}

absl::StatusOr<Frame> Frame::part(size_t index) const { return AsFrame(TensorSet::part(index)); }

absl::StatusOr<Frame> Frame::From(const TensorSet& set) {
  return internal::Guard([&]() -> absl::StatusOr<Frame> {
    TB_RETURN_IF_ERROR(CheckStory(set.storage()));
    return Frame(set.storage());
  });
}

absl::StatusOr<Frame> Frame::From(const Tensor& view) {
  return internal::Guard(view, [&]() -> absl::StatusOr<Frame> {
    TB_RETURN_IF_ERROR(CheckStory(view.storage()));
    const Layout& whole = view.storage()->layout();
    const TensorSpec& first = whole.tensors().front();
    LayoutSpec spec{.tensors = {view.spec()},
                    .image = view.layout().image(),
                    .name_table = whole.spec().name_table};
    if (whole.tensors().size() == 1 && spec.tensors.front() == first) return Frame(view.storage());
    // A picture's rows and columns, in their order and with none left out, are a crop.
    int64_t x = 0, y = 0;
    if (whole.image() && view.name() == first.name && view.rank() >= 2 && first.strides[1] > 0 &&
        first.strides[0] > 0 &&
        std::ranges::equal(view.strides().first(2), absl::MakeConstSpan(first.strides).first(2))) {
      const auto moved = static_cast<int64_t>(view.offset() - view.set().tensor()->offset());
      x = moved % first.strides[0] / first.strides[1];
      y = moved / first.strides[0];
    }
    TB_ASSIGN_OR_RETURN(internal::StorageRef storage,
                        ViewStorage::Of(view.storage(), std::move(spec), x, y));
    return Frame(std::move(storage));
  });
}

}  // namespace tensorbroker

// What a forwarded frame is made of: the tensors of others, and perhaps some of its own.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_CARGO_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_CARGO_H_

#include "client/src/tensor/view_storage.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::internal {

struct Cargo {
  // `own` is a loan, or null.
  static absl::StatusOr<Cargo> OfFrame(const Frame& frame, const TensorSet* own);
  static absl::StatusOr<Cargo> OfParts(absl::Span<const Frame> parts, const TensorSet* own);

  Layout layout;
  BufferRefs buffers;  // For each of the layout's. With no storage, it is in the frame's own slot.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_CARGO_H_

// Forwarded frames, on their way into a header's notes and out again. Publishers send them to
// subscribers in this way, and callers to workers.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SHIPMENT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SHIPMENT_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "client/src/stream/cargo.h"
#include "client/src/stream/notes.h"
#include "client/src/stream/pins.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

struct Shipment {
  // See Publisher::Forward. Unless they are to be `parts`, there is one frame.
  static absl::StatusOr<Shipment> Pack(absl::Span<const Frame> frames, bool parts,
                                       const ForwardOptions& options);

  PublishOptions story;  // It borrows from the frames and the options.
  Layout layout;
  OwnNotes notes;       // All but the layout and the sources.
  Pins::Frames pinned;  // The sender must hold these until its readers do.
};

// What unpacking needs of a reader.
struct Unpacker {
  // Gives the frame that `notes` describe, for ViewStorage::SetSlot to finish, or null if `claim`
  // does. `layout` is that of the notes, or null if they have none.
  absl::StatusOr<StorageRef> Unpack(const Notes& notes, const Layout* layout,
                                    const Layout& of_slot) const;

  absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Frame>>(const CarriedBuffer&)> claim;
  absl::FunctionRef<absl::Status(std::string_view why)> bad_header;
  absl::FunctionRef<HoldRef()> hold;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SHIPMENT_H_

// Layouts to and from their messages.

#ifndef TENSORBROKER_PROTO_LAYOUT_CODEC_H_
#define TENSORBROKER_PROTO_LAYOUT_CODEC_H_

#include <string>

#include "absl/status/statusor.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/v1/layout.pb.h"

namespace tensorbroker {

// Of a layout that goes to the daemon. With the rest of a call, it stays under kMaxMessageBytes.
inline constexpr size_t kMaxEncodedLayoutBytes = 11 << 20;
inline constexpr size_t kMaxMessageBytes = 12 << 20;
absl::Status CheckEncodedSize(size_t bytes);

v1::Layout ToProto(const Layout& layout);
v1::BufferSpec ToProto(const BufferSpec& buffer);

// Trusts nothing in `message`: it goes through Layout::Create.
absl::StatusOr<Layout> FromProto(const v1::Layout& message);

// The same for a layout that may have been stored, as one in the daemon's answers; see
// CreateStoredLayout.
absl::StatusOr<Layout> FromStoredProto(const v1::Layout& message);

// FromStoredProto for a file's or a peer's bytes. It writes nothing to stderr, whatever they are.
absl::StatusOr<Layout> ParseLayout(const std::string& encoded);

}  // namespace tensorbroker

#endif  // TENSORBROKER_PROTO_LAYOUT_CODEC_H_

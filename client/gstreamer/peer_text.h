// Parses caps and structures whose text comes from another process, and is not trusted.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_PEER_TEXT_H_
#define TENSORBROKER_CLIENT_GSTREAMER_PEER_TEXT_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/gstreamer/ref.h"

namespace tensorbroker::gst {

// Fixed caps of plain memory. INVALID_ARGUMENT for any other text.
absl::StatusOr<Ref<GstCaps>> ParsePeerCaps(const std::string& text);

// Null if `text` is not a valid structure.
Ref<GstStructure> ParsePeerStructure(const std::string& text);

// A label as a quark. RESOURCE_EXHAUSTED once the process has had too many.
absl::StatusOr<GQuark> Intern(const std::string& label);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_PEER_TEXT_H_

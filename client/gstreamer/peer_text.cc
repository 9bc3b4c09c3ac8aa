#include "client/gstreamer/peer_text.h"

#include <atomic>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace tensorbroker::gst {
namespace {

constexpr int kMostBrackets = 1024;

// GLib keeps each label for the life of the process.
constexpr int kMostLabels = 65536;
constexpr size_t kMostLabelBytes = 1024;

// GStreamer's parser recurses for each bracket, with no limit. An octal escape can hide one.
bool IsShallow(const std::string& text) {
  int brackets = 0;
  char last = 0;
  for (const char each : text) {
    if (each == '[' || each == '{' || each == '<' || (last == '\\' && absl::ascii_isdigit(each)))
      ++brackets;
    last = each;
  }
  return brackets <= kMostBrackets;
}

}  // namespace

absl::StatusOr<GQuark> Intern(const std::string& label) {
  static std::atomic<int64_t> added = 0;
  if (label.empty()) return 0;
  if (const GQuark known = g_quark_try_string(label.c_str())) return known;
  if (label.size() > kMostLabelBytes || ++added > kMostLabels) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("a process takes %d different labels, of up to %d bytes; put what varies "
                        "in a region's params",
                        kMostLabels, kMostLabelBytes));
  }
  return g_quark_from_string(label.c_str());
}

absl::StatusOr<Ref<GstCaps>> ParsePeerCaps(const std::string& text) {
  if (!IsShallow(text)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the caps have over %d brackets and escaped bytes; remove a field with capssetter",
        kMostBrackets));
  }
  Ref<GstCaps> caps(gst_caps_from_string(text.c_str()));
  if (caps == nullptr || !gst_caps_is_fixed(caps.get()) ||
      !gst_caps_features_is_equal(gst_caps_get_features(caps.get(), 0),
                                  GST_CAPS_FEATURES_MEMORY_SYSTEM_MEMORY)) {
    return absl::InvalidArgumentError("the caps are not fixed caps of system memory, as text");
  }
  return caps;
}

Ref<GstStructure> ParsePeerStructure(const std::string& text) {
  return Ref<GstStructure>(IsShallow(text) ? gst_structure_from_string(text.c_str(), nullptr)
                                           : nullptr);
}

}  // namespace tensorbroker::gst

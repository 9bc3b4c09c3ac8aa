#include "daemon/io/library_logs.h"

#include <string>

#include "absl/strings/str_format.h"
#include "daemon/io/log.h"
#include "google/protobuf/stubs/common.h"
#include "grpcpp/grpcpp.h"
#if __has_include("grpcpp/version_info.h")
#include "grpcpp/version_info.h"
#endif

// Protobuf logs through Abseil since its release 22, and gRPC since 1.65.
#if GOOGLE_PROTOBUF_VERSION < 4022000
#define TB_PROTOBUF_HAS_LOG_HANDLER
#include "google/protobuf/stubs/logging.h"
#endif
#if !defined(GRPC_CPP_VERSION_MAJOR) || (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)
#define TB_GRPC_HAS_LOG_FUNCTION
#include "grpc/support/log.h"
#endif
#if !defined(TB_PROTOBUF_HAS_LOG_HANDLER) || !defined(TB_GRPC_HAS_LOG_FUNCTION)
#define TB_LIBRARIES_LOG_THROUGH_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace tensorbroker::daemon {

#ifdef TB_LIBRARIES_LOG_THROUGH_ABSEIL
namespace {

class LibrarySink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const absl::LogSeverity severity = entry.log_severity();
    Log(severity == absl::LogSeverity::kFatal  ? Priority::kError
        : severity == absl::LogSeverity::kInfo ? Priority::kInfo
                                               : Priority::kWarning,
        absl::StrFormat("%s:%d: %s", entry.source_basename(), entry.source_line(),
                        entry.text_message()));
  }
};

}  // namespace
#endif

void CaptureLibraryLogs() {
#ifdef TB_PROTOBUF_HAS_LOG_HANDLER
  namespace pb = google::protobuf;
  pb::SetLogHandler([](pb::LogLevel level, const char*, int, const std::string& message) {
    Log(level == pb::LOGLEVEL_FATAL ? Priority::kError : Priority::kWarning,
        "Protobuf: " + message);
  });
#endif
#ifdef TB_GRPC_HAS_LOG_FUNCTION
  gpr_set_log_function([](gpr_log_func_args* line) {
    // Only GRPC_VERBOSITY brings any but errors.
    Log(line->severity == GPR_LOG_SEVERITY_ERROR ? Priority::kWarning : Priority::kInfo,
        absl::StrFormat("gRPC: %s:%d: %s", line->file, line->line, line->message));
  });
#endif
#ifdef TB_LIBRARIES_LOG_THROUGH_ABSEIL
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  // Lines of information have no limit. GRPC_VERBOSITY brings them back.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  // Never destroyed, since gRPC's threads may log while the process exits.
  static auto* const sink = new LibrarySink;
  absl::AddLogSink(sink);
#endif
}

}  // namespace tensorbroker::daemon

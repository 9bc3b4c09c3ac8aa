#include "tests/fuzz/local_daemon.h"

#include <csignal>
#include <cstdlib>

#include "absl/synchronization/mutex.h"
#include "daemon/io/library_logs.h"
#include "daemon/ledger/blocks.h"
#include "proto/layout_codec.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {

using daemon::MappedStream;
using daemon::Transaction;
using test::Must;

LocalDaemon::LocalDaemon(daemon::Settings settings)
    : settings_(std::move(settings)), loop_(Must(daemon::EventLoop::Create())) {
  // Serve() gives the reasons for these.
  setenv("GRPC_POLL_STRATEGY", "epoll1", 1);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  daemon::CaptureLibraryLogs();
  for (const int ignored : {SIGPIPE, SIGIO}) std::signal(ignored, SIG_IGN);

  const std::string folder = NewFolder();
  setenv("TENSORBROKER_DIR", folder.c_str(), 1);
  daemon_ = std::make_unique<daemon::Daemon>(*loop_, folder, settings_, /*is_private=*/false);
  Must(daemon_->Start());
  Must(stop_timer_.Start(*loop_, [this] { loop_->Stop(); }));
  thread_ = std::thread([this] { loop_->Run(); });
}

void LocalDaemon::StopThread() {
  if (!thread_.joinable()) return;
  stop_timer_.Set(Deadline::After(absl::ZeroDuration()));
  thread_.join();
}

void LocalDaemon::Settle() {
  while (loop_->RunOnce(0)) {
  }
}

int LocalDaemon::BoardOf(const std::string& stream) {
  Transaction transaction(core());
  return core().object_manager().Borrow(transaction.ledger().tables().streams.at(stream).board());
}

LocalDaemon::SlotBytes LocalDaemon::MapSlot(const std::string& stream, uint64_t block,
                                            uint32_t slot) {
  Transaction transaction(core());
  const daemon::Tables& tables = transaction.ledger().tables();
  const v1::BlockRecord& record = tables.blocks.at({tables.streams.at(stream).id(), block});
  const BufferSpec spec = Must(ParseLayout(tables.views.at(record.view()).layout())).buffers()[0];
  const uint64_t offset =
      (slot - record.first_slot()) * stream::PackedStride(spec.size, spec.alignment);
  Region region = Must(Region::Map(core().object_manager().Borrow(BuffersOf(tables, record)[0]),
                                   offset + spec.size, {.writable = true}));
  const absl::Span<char> bytes(reinterpret_cast<char*>(region.data()) + offset, spec.size);
  return {std::move(region), bytes};
}

std::vector<stream::Seat> LocalDaemon::SeatsOf(const std::string& stream) {
  Transaction transaction(core());
  const daemon::Ledger& ledger = transaction.ledger();
  const MappedStream mapped =
      Must(MappedStream::Map(ledger, core().object_manager(), ledger.tables().streams.at(stream)));
  std::vector<stream::Seat> seats;
  seats.reserve(mapped.subscribers.size());
  for (const v1::HoldRecord* hold : mapped.holds)
    seats.push_back(
        Must(stream::Seat::Map(core().object_manager().Borrow(hold->subscriber().seat()))));
  return seats;
}

v1::StreamInfo LocalDaemon::Inspect(const std::string& stream) {
  Transaction transaction(core());
  const daemon::Ledger& ledger = transaction.ledger();
  const v1::StreamRecord& record = ledger.tables().streams.at(stream);
  const MappedStream mapped = Must(MappedStream::Map(ledger, core().object_manager(), record));
  // A block and an annex for each frame, whatever the window's word says.
  Check(stream::BlocksInUse(mapped.board(), mapped.subscribers).size() <=
        size_t{2} * mapped.board().geometry().slots());
  return Must(daemon::StreamReporter(core().object_manager()).Report(ledger, record));
}

}  // namespace tensorbroker::fuzz

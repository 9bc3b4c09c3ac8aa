// An input is a script of journal entries, which are given their lengths and checksums so that
// recovery is reached. A step with an odd action is written as it is, header and all. Whatever is
// recovered must be fit to report on, to answer from and to let go of.

#include <sys/mman.h>

#include "daemon/services/answers.h"
#include "daemon/services/reports.h"
#include "google/protobuf/stubs/logging.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/daemon/ledger_driver.h"
#include "tests/unit/daemon/recovery.h"

namespace tensorbroker::fuzz {
namespace {

using daemon::Ledger;
using test::Must;

enum Action : uint8_t { kEntry, kRawBytes };

UniqueFd JournalFrom(std::string_view script) {
  UniqueFd fd(memfd_create("journal", MFD_CLOEXEC));
  daemon::Journal journal = Must(daemon::Journal::Create(fd.get()));
  for (const auto [action, bytes] : StepsOf(script)) {
    v1::ChangeSet entry;
    if (action % 2 == kRawBytes) {
      Check(pwrite(fd.get(), bytes.data(), bytes.size(), action - 1) >= 0);
    } else if (entry.ParseFromString(std::string(bytes))) {
      Must(journal.Append(entry));
    }
  }
  return fd;
}

void AskAboutEverything(const Ledger& ledger) {
  const daemon::Tables& tables = ledger.tables();
  std::vector<daemon::ObjectId> objects;
  objects.reserve(tables.objects.size());
  for (const auto& [id, object] : tables.objects) objects.push_back(id);
  daemon::ReportBuffers(ledger, objects, /*with_layouts=*/true);
  for (const auto& [key, name] : tables.names) daemon::ReportName(ledger, name);
  for (const auto& [id, client] : tables.clients) daemon::ReportClient(ledger, client);
  for (const auto& [key, hold] : tables.holds) {
    Check(daemon::GrantOf(ledger, key).ok() || daemon::AttachmentOf(ledger, key).ok());
    daemon::TableOf(ledger, key, /*since=*/0).IgnoreError();
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = {EncodeStep(kRawBytes, "tbjournl")};
  for (uint32_t seed = 0; seed < 12; ++seed) {
    daemon::LedgerDriver driver(seed);
    for (int step = 0; step < 25; ++step) driver.Step();
    driver.ledger().TakeChanges();
    const v1::ChangeSet snapshot = driver.ledger().Snapshot();
    std::string& script = seeds.emplace_back();
    for (const v1::Change& change : snapshot.changes()) {
      v1::ChangeSet entry;
      *entry.add_changes() = change;
      script += EncodeStep(kEntry, entry.SerializeAsString());
    }
  }
  return seeds;
}

void Try(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  absl::StatusOr<Ledger> ledger = daemon::Recover(JournalFrom(input));
  if (!ledger.ok()) return;
  ledger->TakeChanges();
  AskAboutEverything(*ledger);
  if (input.size() % 2 == 0) {
    ledger->MigrateFromVersion1();
    AskAboutEverything(*ledger);
  }
  daemon::LetEverythingGo(*ledger);
  Check(ledger->Snapshot().changes().empty());
}

}  // namespace tensorbroker::fuzz

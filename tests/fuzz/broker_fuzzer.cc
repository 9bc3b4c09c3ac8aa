// An input is a script of Broker and Admin calls by three users, with the descriptors that they
// need; see call_script.h. Each call must be answered once, the ledger must stay sound, and when
// the clients have gone, nothing may be left in it or charged.

#include <array>
#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/services/admin.h"
#include "daemon/services/watchers.h"
#include "tests/fuzz/call_script.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
#include "tests/support/raw_client.h"

namespace tensorbroker::fuzz {
namespace {

using daemon::Admin;
using daemon::Broker;
using daemon::ClientId;
using daemon::Ledger;
using daemon::Transaction;

// Low limits, so that scripts meet them, and no input takes long.
daemon::Settings SmallSettings() {
  daemon::Settings settings;
  settings.huge_pages = false;
  settings.limits.bytes = 4 << 20;
  settings.limits.each_user = {.buffers = 96, .tickets = 3, .names = 2, .holds = 8};
  settings.access.writers["ruled/"].principals.add_users(1);
  settings.access.readers["ruled/"].principals.add_users(2);
  return settings;
}

// From 1, since 0 means none in a request.
uint64_t NthChannel(const Ledger& ledger, uint64_t nth) {
  uint64_t count = 0;
  for (const auto& [name, members] : ledger.records().members()) {
    for (const auto& [channel, hold] : members.channels) {
      if (++count == nth) return channel;
    }
  }
  return nth;
}

// The daemon and its clients, which last from one input to the next.
struct Stage {
  Stage() { daemon.StopThread(); }
  ~Stage() { watchers.Stop(); }

  LocalDaemon daemon{SmallSettings()};
  std::array<test::RawClient, kClients> clients;
  Admin admin{daemon.core().object_manager(), daemon.parts().quota(),
              daemon.parts().service_meter()};
  daemon::Watchers watchers{daemon.core()};
  // Admin.Watch is always under way, since it lasts.
  std::jthread watch{[this] { watchers.Watch([](const auto&) { return true; }).IgnoreError(); }};
};

// One input's calls.
class Play {
 public:
  explicit Play(Stage& stage) : stage_(stage) {
    Transaction transaction(core());
    for (uint32_t client = 0; client < kClients; ++client) Replace(transaction.ledger(), client);
  }

  void Run(const ScriptedCall& call) {
#define TB_BROKER_CALL(name, Response)                                       \
  if (call.method == "Broker." #name) {                                      \
    return CallBroker<v1::name##Request, v1::Response>(&Broker::name, call); \
  }
    TB_BROKER_METHODS(TB_BROKER_CALL)
#undef TB_BROKER_CALL
    if (call.method == "Admin.ListBuffers") return CallAdmin(&Admin::ListBuffers, call);
    if (call.method == "Admin.GetBuffer") return CallAdmin(&Admin::GetBuffer, call);
    if (call.method == "Admin.ListNames") return CallAdmin(&Admin::ListNames, call);
    if (call.method == "Admin.ListClients") return CallAdmin(&Admin::ListClients, call);
    if (call.method == "Admin.ListStreams") return CallAdmin(&Admin::ListStreams, call);
    if (call.method == "Admin.ListServices") return CallAdmin(&Admin::ListServices, call);
    if (call.method == "Admin.GetStats") return CallAdmin(&Admin::GetStats, call);
    if (call.method == "Admin.Unbind") return CallAdmin(&Admin::Unbind, call);
    if (call.method == "Admin.RevokeTickets") return CallAdmin(&Admin::RevokeTickets, call);
    if (call.method == kDie) return Die(call.client);
    Check(call.method == "Admin.Watch");  // A new method belongs above.
  }

  // Gives how many calls were refused.
  int Finish() {
    CheckSound();
    for (uint32_t client = 0; client < kClients; ++client) Die(client);
    Check(unanswered_ == 0);
    {
      Transaction transaction(core());
      Ledger& ledger = transaction.ledger();
      for (const auto& [id, client] : std::map(ledger.tables().clients)) {
        if (client.absent()) ledger.Disconnect(id);  // As when its doorbell hangs up.
      }
      for (const auto& [name, record] : std::map(ledger.tables().names)) {
        test::Must(ledger.Unbind({}, name));
      }
      ledger.RevokeTickets([](const v1::TicketRecord&) { return true; });
    }
    // Workers close some descriptors. If a charge never ends, libFuzzer reports a timeout.
    while (core().object_manager().lingering_bytes() != 0 || Spent().bytes + Spent().objects != 0) {
      std::this_thread::yield();
    }
    Transaction transaction(core());
    Check(transaction.ledger().Snapshot().changes_size() == kClients);
    return refused_;
  }

 private:
  daemon::Core& core() { return stage_.daemon.core(); }
  daemon::Quota::Spent Spent() { return stage_.daemon.parts().quota().spent().total; }

  // Gives a client's link to a new client, whose uid is its number. It is far quicker than
  // connecting.
  void Replace(Ledger& ledger, uint32_t client) {
    const std::string& token = stage_.clients[client].welcome().token();
    if (const v1::ClientRecord* old = ledger.records().ClientWithToken(token)) {
      ids_[client] = old->id();
      ledger.Disconnect(ids_[client]);
    }
    v1::Process process;
    process.set_uid(client);
    ledger.Connect(ids_[client], token, process, wire::OwnVersions());
  }

  void Die(uint32_t client) {
    {
      Transaction transaction(core());
      v1::ReleaseRequest watches;
      watches.mutable_holds()->Add(watches_.begin(), watches_.end());
      test::Must(
          stage_.daemon.parts().broker().Release(transaction.ledger(), ids_[client], watches));
      transaction.ledger().Disconnect(ids_[client]);
    }
    core().object_manager().offers().Withdraw(ids_[client]);
    Settle();
    Transaction transaction(core());
    Replace(transaction.ledger(), client);
  }

  // Lets the workers finish all that does not wait for another call, and reads the clients' links.
  void Settle() {
    daemon::Workers& workers = stage_.daemon.parts().workers();
    for (int round = 0; round < 3 && unanswered_ != 0; ++round) {
      for (const ClientId client : ids_) {
        const auto idle = std::make_shared<std::promise<void>>();
        workers.Post(client, [idle] { idle->set_value(); });
        idle->get_future().wait();
        if (unanswered_ == 0) break;
      }
    }
    const Transaction last_answer(core());
    for (const test::RawClient& client : stage_.clients) {
      while (ReceivePacket(client.socket()).value_or(std::nullopt)) {
      }
    }
  }

  // A daemon that recovered this state would keep all of it.
  void CheckSound() {
    Transaction transaction(core());
    Ledger copy({}, 0, [] { return 0; });
    copy.Replay(transaction.ledger().Snapshot());
    copy.Repair([](const v1::ObjectRecord&) { return true; });
    Check(copy.TakeChanges().changes().empty());
  }

  // Tickets, buffers, blocks and channels have other names in each run, so a script gives their
  // numbers.
  template <typename Request>
  void Resolve(const Ledger& ledger, Request& request) {
    std::vector<uint64_t> objects;
    for (const auto& [id, object] : ledger.tables().objects) objects.push_back(id);
    const auto object = [&objects](uint64_t nth) {
      return nth < objects.size() ? objects[nth] : nth;
    };
    const auto block = [&blocks = ledger.tables().blocks](uint64_t nth) {
      return nth < blocks.size()
                 ? std::next(blocks.begin(), static_cast<ptrdiff_t>(nth))->second.id()
                 : nth;
    };
    if constexpr (requires { request.channel(); })
      request.set_channel(NthChannel(ledger, request.channel()));
    if constexpr (std::is_same_v<Request, v1::KeepFrameRequest>) {
      request.set_block(block(request.block()));
    } else if constexpr (std::is_same_v<Request, v1::OpenChannelRequest>) {
      // 1 stands for the service that the name has now.
      const v1::ServiceRecord* const service =
          daemon::Find(ledger.tables().services, request.name());
      if (request.service() == 1 && service != nullptr) request.set_service(service->id());
    } else if constexpr (std::is_same_v<Request, v1::UpdateServiceRequest>) {
      std::ranges::transform(request.drop(), request.mutable_drop()->begin(), block);
    } else if constexpr (std::is_same_v<Request, v1::UpdateTableRequest>) {
      for (auto* ids : {request.mutable_drop(), request.mutable_retire(), request.mutable_commit(),
                        request.mutable_renew()})
        std::ranges::transform(*ids, ids->begin(), block);
    } else if constexpr (std::is_same_v<Request, v1::GetBufferRequest>) {
      request.set_id(object(request.id()));
    } else if constexpr (std::is_same_v<Request, v1::RevokeTicketsRequest>) {
      if (request.has_buffer()) request.set_buffer(object(request.buffer()));
    } else if constexpr (std::is_same_v<Request, v1::RedeemRequest>) {
      if (size_t nth = 0; absl::SimpleAtoi(request.ticket(), &nth) && nth < tickets_.size()) {
        request.set_ticket(tickets_[nth]);
      }
    } else if constexpr (std::is_same_v<Request, v1::ListRequest>) {
      watches_.insert(request.watch());
    }
  }

  template <typename Request>
  void Offer(const Ledger& ledger, const ScriptedCall& call, Request& request) {
    const ClientId client = ids_[call.client];
    std::vector<UniqueFd> fds;
    if constexpr (std::is_same_v<Request, v1::UpdateTableRequest>) {
      const auto stream = ledger.AttachedStream({client, request.hold()});
      fds = files_.For(request, stream.ok() ? (*stream)->geometry().slots() : 1, call.flaw);
    } else {
      fds = files_.For(request, call.flaw);
    }
    v1::Offer offer;
    offer.set_id(request.offer());
    core().object_manager().offers().Add(client, call.client, offer, fds).IgnoreError();
  }

  template <typename Response>
  void Answered(const absl::StatusOr<Response>& answer) {
    if constexpr (std::is_same_v<Response, v1::ShareResponse>) {
      if (answer.ok()) tickets_.push_back(answer->ticket());
    }
    refused_ += answer.ok() ? 0 : 1;
    Check(--unanswered_ >= 0);
  }

  template <typename Request, typename Response, typename Method>
  void CallBroker(Method method, const ScriptedCall& call) {
    auto& request = static_cast<Request&>(*call.request);
    Broker& broker = stage_.daemon.parts().broker();
    ++unanswered_;
    {
      Transaction transaction(core());
      Ledger& ledger = transaction.ledger();
      Resolve(ledger, request);
      if constexpr (requires { request.offer(); }) {
        if (request.offer() != 0) Offer(ledger, call, request);
      }
      if constexpr (std::is_invocable_v<Method, Broker&, Ledger&, ClientId, Request>) {
        Answered((broker.*method)(ledger, ids_[call.client], request));
      } else {
        (broker.*method)(
            transaction, ids_[call.client], request,
            [this](Transaction&, const absl::StatusOr<Response>& answer) { Answered(answer); });
      }
    }
    Settle();
  }

  template <typename Request, typename Response>
  void CallAdmin(absl::StatusOr<Response> (Admin::*method)(Transaction&, const Request&),
                 const ScriptedCall& call) {
    auto& request = static_cast<Request&>(*call.request);
    ++unanswered_;
    Transaction transaction(core());
    Resolve(transaction.ledger(), request);
    Answered((stage_.admin.*method)(transaction, request));
  }

  Stage& stage_;
  std::array<ClientId, kClients> ids_{};
  OfferedFiles files_;
  std::vector<std::string> tickets_;
  std::set<uint64_t> watches_;
  std::atomic<int> unanswered_ = 0;
  std::atomic<int> refused_ = 0;
};

// Gives how many calls were refused.
int PlayScript(const std::vector<ScriptedCall>& calls) {
  static Stage stage;
  Play play(stage);
  for (const ScriptedCall& call : calls) play.Run(call);
  return play.Finish();
}

size_t CopyOut(const std::string& script, uint8_t* out, size_t room) {
  return script.copy(reinterpret_cast<char*>(out), room);
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = WellBehavedScripts();
  for (const std::string& seed : seeds) {
    const std::vector<ScriptedCall> calls = ParseScript(seed);
    // Or a mistake in a seed would quietly keep the fuzzer out of part of the daemon.
    Check(std::cmp_equal(calls.size() + 1, std::ranges::count(seed, '\n')));
    Check(PlayScript(calls) == 0);
  }
  return seeds;
}

void Try(std::string_view input) { PlayScript(ParseScript(input)); }

}  // namespace tensorbroker::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  namespace fuzz = tensorbroker::fuzz;
  return fuzz::CopyOut(fuzz::MutateScript({reinterpret_cast<char*>(data), size}, seed), data, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t room, unsigned seed) {
  namespace fuzz = tensorbroker::fuzz;
  return fuzz::CopyOut(
      fuzz::SpliceScripts({reinterpret_cast<const char*>(first), first_size},
                          {reinterpret_cast<const char*>(second), second_size}, seed),
      out, room);
}

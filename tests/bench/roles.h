// What the processes of a stream's benchmark do. iceoryx2/src/main.rs does the same in Rust.

#ifndef TENSORBROKER_TESTS_BENCH_ROLES_H_
#define TENSORBROKER_TESTS_BENCH_ROLES_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tests/bench/harness.h"
#include "tests/bench/team.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {

// One end of a two-way link.
class Ends {
 public:
  Ends(const Topic& out, const Topic& in) : out_(out.publish()), in_(in.subscribe()) {
    out_->AwaitSubscribers();
  }

  void RoundTrip(uint64_t value) {
    out_->Send(value);
    if (in_->Receive() != value) throw std::runtime_error("the wrong frame came back");
  }

  // Sends each value back, up to and including a 0.
  void Echo() {
    for (uint64_t value = 1; value != 0; out_->Send(value)) value = in_->Receive();
  }

 private:
  std::unique_ptr<Sender> out_;
  std::unique_ptr<Receiver> in_;
};

// The bodies of one sender and of its subscribers. Made in the main process, for one use.
struct Cast {
  Child::Body lead;
  Child::Body other;
};

struct Peer {
  std::string name;
  std::function<Cast(const Setup&)> round_trip;  // They take turns.
  std::function<Cast(const Setup&, absl::Duration)> fan_out = {};
  // A team: one that writes 4K frames and gives their rate, and others that read and answer each.
  std::function<std::vector<Child::Body>(const Setup&)> readers = {};
};

Peer PeerOver(std::string name, const std::function<Topic(const Setup&)>& make_topic);
Peer Tensorbroker(const std::string& runtime_dir);

// iceoryx, which needs RouDi, and iceoryx2 if it was built.
std::vector<Peer> Rivals();

#ifdef TENSORBROKER_ICEORYX2
// Plays one of the roles that iceoryx2/src/main.rs lists.
Child::Body Iceoryx2Body(const std::string& role, const std::string& topic, const Setup& setup,
                         absl::Duration duration = {});
#endif

// Request and reply: ours, then iceoryx2's if it was built. They have only a round trip.
std::vector<Peer> Services(const std::string& runtime_dir);

// A round is a millisecond of trips. It gives nanoseconds for each, with one reading of the clock.
Side TripSide(std::string name, const Peer& peer, const Setup& setup);

// The frames a second that subscribers get, all added up, while the sender sends all that it can.
double CountDeliveries(const Peer& peer, const Setup& setup, absl::Duration duration);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_ROLES_H_

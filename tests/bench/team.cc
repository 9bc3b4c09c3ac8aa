#include "tests/bench/team.h"

#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <utility>

namespace tensorbroker::bench {

Team::Team(const std::vector<Child::Body>& bodies) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) Must(SystemError("pipe"));
  hearing_ = UniqueFd(ends[0]);
  orders_ = UniqueFd(ends[1]);
  for (const Child::Body& body : bodies) {
    members_.emplace_back([&](const Child::Report& report) {
      dup2(hearing_.get(), STDIN_FILENO);
      body(report);
    });
  }
  for (const Child& member : members_) member.Next();
}

Team::~Team() {
  // The peers leave files behind unless they end by themselves.
  if (std::uncaught_exceptions() != 0 || !Tell('q')) return;
  try {
    for (const Child& member : members_) member.AwaitHangUp();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is killed instead.
  }
}

bool Team::Tell(char order) const {
  const std::string orders(members_.size(), order);
  return write(orders_.get(), orders.data(), orders.size()) > 0;
}

Samples Team::Turn() const {
  if (!Tell('g')) Must(SystemError("write"));
  Samples first = members_.front().Next();
  for (auto other = ++members_.begin(); other != members_.end(); ++other) other->Next();
  return first;
}

void TakeTurns(const Child::Report& report, const std::function<Samples()>& turn) {
  report({});
  for (char order = 0; read(STDIN_FILENO, &order, 1) == 1 && order == 'g';) report(turn());
}

Side SideInTurns(std::string name, std::function<std::vector<Child::Body>()> cast, int turns) {
  auto team = std::make_shared<std::optional<Team>>();
  return {std::move(name), [team, cast = std::move(cast), turns, taken = 0]() mutable {
            if (taken++ % turns == 0) team->emplace(cast());
            return (*team)->Turn();
          }};
}

}  // namespace tensorbroker::bench

#include "crashcheck/session.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/check.h"
#include "base/cpu.h"
#include "crashcheck/driver.h"

namespace pmfuse::crashcheck {
namespace {

void act_in_next_moment(const Session& session, SimulatedMedium& medium) {
  medium.act_as(static_cast<unsigned>(session.moment_ends.size() + 1));
}

void end_moment(Session& session, SimulatedMedium& medium) {
  session.moment_ends.push_back(session.trace.size());
  act_in_next_moment(session, medium);
}

// Moment 0.
Outcome<> start_up(Daemon& daemon, SimulatedMedium& medium, const Tree& start,
                   const SessionOptions& options) {
  pretend_cpu(0);
  if (daemon.client) {
    PMFUSE_TRY(std::exchange(daemon.client, {})->take_back());
    const History unchanged(start, 0, 0);
    return Contract(unchanged, 0).judge(PMFUSE_TRY(observe(*daemon.engine)));
  }
  daemon.engine = PMFUSE_TRY(mount(medium, options.mount));
  if (options.callers == Callers::kDaemon) return {};
  daemon.client = PMFUSE_TRY(DirectClient::join(*daemon.engine, medium, options.mount));
  if (options.callers == Callers::kClient) return {};
  return daemon.client->have_daemon_hold(start);
}

// Stops early if the client dies.
Outcome<> run_script(Session& session, Daemon& daemon, SimulatedMedium& medium, const Tree& start,
                     const SessionOptions& options) {
  act_in_next_moment(session, medium);
  PMFUSE_TRY(start_up(daemon, medium, start, options));
  end_moment(session, medium);
  Driver driver(session.history, medium, daemon, start, options);
  for (const Action& action : session.script) {
    PMFUSE_TRY(driver.act(action, session.moment_ends.size()));
    if (driver.is_cut_off()) break;
    end_moment(session, medium);
  }
  return {};
}

Outcome<> shut_down(Session& session, Daemon& daemon, SimulatedMedium& medium) {
  session.history.promise_all(session.moment_ends.size());
  if (daemon.client) PMFUSE_TRY(std::exchange(daemon.client, {})->take_back());
  PMFUSE_TRY(unmount(std::move(daemon.engine)));
  end_moment(session, medium);
  return {};
}

}  // namespace

Moment Session::moment_of(std::size_t event) const {
  return static_cast<Moment>(std::ranges::upper_bound(moment_ends, event) - moment_ends.begin());
}

std::string Session::describe(Moment moment) const {
  std::string text = follows_client ? "      take back what the client had" : "      mount";
  for (std::size_t i = 0; i < std::min(moment, script.size()); ++i)
    text += fmt::format("\n {:4} {}", i + 1, to_string(script[i]));
  if (moment > script.size()) text += "\n      unmount";
  return text + (moment > script.size() + 1 ? "" : "    <- has not returned");
}

Outcome<> run(Session& session, SimulatedMedium& medium, const Tree& start,
              const SessionOptions& options, Daemon daemon) {
  session.follows_client = daemon.client != nullptr;
  session.trace.record(medium);
  Outcome<> outcome = run_script(session, daemon, medium, start, options);
  if (outcome) outcome = shut_down(session, daemon, medium);
  medium.observe({});
  return within(std::move(outcome), [&] { return session.describe(session.moment_ends.size()); });
}

Outcome<Daemon> run_until_client_dies(Session& session, SimulatedMedium& medium, const Tree& start,
                                      const SessionOptions& options, std::size_t event) {
  Daemon daemon;
  medium.observe([&](const MediumEvent& happened) {
    if (session.trace.size() > event) return;
    session.trace.add(happened, medium);
    if (session.trace.size() > event) daemon.client->kill();
  });
  const Outcome<> outcome = run_script(session, daemon, medium, start, options);
  medium.observe({});
  PMFUSE_TRY(outcome);
  PMFUSE_CHECK(daemon.client->is_dead());
  return daemon;
}

}  // namespace pmfuse::crashcheck

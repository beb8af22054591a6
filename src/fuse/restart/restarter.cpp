#include "fuse/restart/restarter.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <thread>

#include <absl/cleanup/cleanup.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pause.h"
#include "base/printable.h"
#include "fuse/handlers.h"
#include "fuse/restart/state.h"
#include "fuse/restart/trial.h"
#include "fuse/services.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

constexpr std::size_t kReportsMax = 64;
constexpr std::chrono::seconds kPauseSearchMax{10};
constexpr std::chrono::milliseconds kClientPatienceMax{2000};

// The exec or the dynamic loader would wait for a mount that nobody is serving.
bool is_loaded_through(dev_t mount, const std::string& program) {
  std::string paths;
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    if (const char* const more = std::getenv(name)) paths.append(":").append(more);
  }
  const auto meets_mount = [&](const std::string& path) {
    return route_to(path).devices.contains(mount);
  };
  return meets_mount(program) || std::ranges::any_of(split(paths, ':'), meets_mount);
}

Outcome<> check_has_no_job(Server& server) {
  const auto is_taken = [](std::mutex& mutex) {
    return !std::unique_lock(mutex, std::try_to_lock);
  };
  if (is_taken(server.reshaping_mutex) || is_taken(server.snapshot_mutex))
    return problem(EBUSY, "it is busy with a snapshot or a coffer; try again when that is done");
  if (!server.scrubber.is_busy()) return {};
  return problem(EBUSY,
                 "a scrub or 'coffer set --checksums' is running; try again later, or after "
                 "'pmfusectl scrub --stop'");
}

// Work that waits for a request which has yet to be read needs many brief tries, and slow work
// needs a long one. So this goes 2, 4, 2, 8, 2, 4, 2, 16 ms and so on (Luby et al., 1993).
std::chrono::milliseconds patience_of(unsigned attempt) {
  constexpr int kDoublingsMax = 6;
  return std::chrono::milliseconds(2 << std::min(std::countr_zero(attempt), kDoublingsMax));
}

// Returns when the pause began. Whatever it returns, end_pause() and let_clients_go() must follow.
Outcome<std::chrono::steady_clock::time_point> find_pause(Services& services) {
  const auto deadline = std::chrono::steady_clock::now() + kPauseSearchMax;
  std::chrono::milliseconds client_patience{16};  // A client's call is only ever slow.
  for (unsigned attempt = 1;; ++attempt) {
    const std::chrono::milliseconds patience = patience_of(attempt);
    const auto start = std::chrono::steady_clock::now();
    // Clients first, since their calls may need the daemon.
    std::optional<pid_t> client = services.hold_clients_back(client_patience);
    if (!client && try_pause(patience)) {
      client = services.hold_clients_back(patience);  // A remount may have let the first one in.
      if (!client) return start;
      end_pause();
    }
    if (start >= deadline && client) {
      return problem(EBUSY, fmt::format("the direct client {} is stopped in the middle of a call; "
                                        "continue or end it, and try again",
                                        printable(name_of_process(*client))));
    }
    if (start >= deadline)
      return problem(EBUSY, "a long request, such as a check, has not ended; try again later");
    services.let_clients_go();
    std::this_thread::sleep_for(client ? client_patience : patience);
    if (client) client_patience = std::min(2 * client_patience, kClientPatienceMax);
  }
}

}  // namespace

Restarter::Restarter(Launch launch)
    : launch_(std::move(launch)),
      trusted_owners_(route_to(launch_.program).owners),
      running_(identify(launch_.program)) {}

std::optional<Restarter::FileIdentity> Restarter::identify(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino,
                      static_cast<std::uint64_t>(status.st_mtim.tv_sec),
                      static_cast<std::uint64_t>(status.st_mtim.tv_nsec)};
}

bool Restarter::is_program_replaced() const {
  const std::optional<FileIdentity> now = identify(launch_.program);
  return now && now != running_;
}

Outcome<std::uint64_t> Restarter::request(Session& session, const std::string& changes) {
  const std::scoped_lock lock(mutex_);
  if (!reports_.empty() && !reports_.back().has_ended)
    return problem(EALREADY, "another restart is under way; try again when it is done");
  const std::uint64_t number = reports_.empty() ? 1 : reports_.back().number + 1;
  if (reports_.size() == kReportsMax) reports_.pop_front();
  reports_.push_back({.number = number, .old_version = PMFUSE_VERSION});
  changes_ = changes;
  session.wake();
  return number;
}

std::optional<RestartReport> Restarter::report_of(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(reports_, number, &RestartReport::number);
  return found == reports_.end() ? std::nullopt : std::optional(*found);
}

void Restarter::run(Server& server, Session& session) {
  { const std::scoped_lock see_changes(mutex_); }
  const auto attempt = [&]() -> Outcome<> {
    if (!server.services->options().record_directory.empty())
      return problem(EOPNOTSUPP, "a crash test is recording it");
    PMFUSE_TRY(check_program(session));
    PMFUSE_TRY(check_has_no_job(server));
    PMFUSE_TRY(try_program(server));
    return pause_and_exec(server, session);
  };
  try {
    end(attempt());
  } catch (const std::bad_alloc&) {
    end(out_of_memory());
  } catch (const std::system_error& error) {
    end(problem(error.code().value(), fmt::format("{}; raise the daemon's limits", error.what())));
  }
}

Outcome<> Restarter::check_program(const Session& session) {
  installed_ = identify(launch_.program);
  if (!installed_) {
    return problem(errno, fmt::format("cannot find {}: {}; install it", printable(launch_.program),
                                      std::strerror(errno)));
  }
  if (is_loaded_through(session.device_number(), launch_.program)) {
    return problem(EDEADLK,
                   fmt::format("{} or its libraries would be read through this very mount; "
                               "unmount, and mount again",
                               printable(launch_.program)));
  }
  for (const uid_t owner : route_to(launch_.program).owners) {
    if (owner == 0 || owner == ::geteuid() || trusted_owners_.contains(owner)) continue;
    return problem(EPERM, fmt::format("{} or a directory on the way to it now belongs to user {}, "
                                      "who could make the daemon run anything; install it again",
                                      printable(launch_.program), owner));
  }
  return {};
}

void Restarter::write_terms(Handover& handover, Server& server, int pool) const {
  const DaemonOptions options = server.services->options();
  Terms terms{.client_version = server.services->has_clients() ? SharedHeader::kVersion : 0,
              .program = launch_.program,
              .options = launch_.options,
              .changes = changes_,
              .generic_flags = options.session.generic_flags(),
              .file_bytes = server.medium.size_bytes(),
              .limit_bytes = server.medium.limit_bytes(),
              .old_words = launch_.words("", {}),
              .old_program = Descriptor(::open("/proc/self/exe", O_PATH | O_CLOEXEC)),
              .pool = Descriptor(::fcntl(pool, F_DUPFD_CLOEXEC, 0))};
  if (!terms.old_program || !terms.pool)
    throw std::system_error(errno, std::generic_category(), "cannot open the daemon's own files");
  terms.carry(handover);
}

// The trial gets the pool opened anew, so that it cannot change the locks, or outlast them.
Outcome<> Restarter::try_program(Server& server) {
  const std::string same_file = fmt::format("/proc/self/fd/{}", server.medium.file().fd());
  const Descriptor pool(::open(same_file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!pool) return problem(errno, fmt::format("cannot read the pool: {}", std::strerror(errno)));
  Handover handover;
  write_terms(handover, server, pool.get());
  return run_trial(
      launch_.words(changes_, {"--take-over", std::to_string(handover.seal()), "--trial"}));
}

Outcome<> Restarter::pause_and_exec(Server& server, Session& session) {
  Services& services = *server.services;
  // These two only shorten the pause.
  services.drop_page_tables();
  const absl::Cleanup fault_in = [&] { services.restart_prefault(); };
  std::ignore = server.engine.sync();

  const absl::Cleanup go_on = [&] {
    end_pause();
    services.let_clients_go();
  };
  paused_at_ = PMFUSE_TRY(find_pause(services));
  PMFUSE_TRY(check_has_no_job(server));
  if (identify(launch_.program) != installed_)
    return problem(EAGAIN, "the program has been replaced since its trial; try again");

  Handover handover;
  write_terms(handover, server, server.medium.file().fd());  // Its lock comes before the volume's.
  FrozenVolume volume(server.engine);
  PMFUSE_TRY(hand_over_state(handover, volume, server, session));
  std::vector<std::string> words =
      launch_.words(changes_, {"--take-over", std::to_string(handover.seal())});
  session.dismiss_guard();
  ::execv(launch_.program.c_str(), pointers_to(words).data());
  const int error = errno;
  session.start_guard();
  return problem(
      error, fmt::format("cannot run {}: {}", printable(launch_.program), std::strerror(error)));
}

void Restarter::finish(const std::string& failure) {
  if (!failure.empty()) return end(problem(EIO, failure));
  running_ = installed_;
  ++restarts_;
  end({});
}

void Restarter::end(const Outcome<>& outcome) {
  const std::scoped_lock lock(mutex_);
  RestartReport& report = reports_.back();
  report.has_ended = true;
  if (outcome) {
    report.pause = std::chrono::steady_clock::now() - paused_at_;
    return;
  }
  report.error = outcome.error().error;
  report.message = outcome.error().message;
  log(LogLevel::kWarning, "cannot restart, and so goes on as before: {}", report.message);
}

void Restarter::carry(Handover& handover) {
  handover(running_, installed_, restarts_, paused_at_);
  handover.for_elements(reports_, [&](RestartReport& report) {
    handover(report.number, report.has_ended, report.error, report.message, report.old_version,
             report.pause);
  });
}

}  // namespace pmfuse

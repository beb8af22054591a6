#include "fuse/daemon.h"

#include <linux/fuse.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstring>

#include "base/log.h"
#include "base/memory.h"
#include "base/pause.h"
#include "base/sizes.h"
#include "direct/daemon/handover.h"
#include "direct/daemon/shareable_coffer.h"
#include "format/provision.h"
#include "fuse/callers.h"
#include "fuse/handlers.h"
#include "fuse/recorder.h"
#include "fuse/restart/restarter.h"
#include "fuse/restart/successor.h"
#include "fuse/services.h"
#include "fuse/session/interrupts.h"
#include "fuse/session/mount_point.h"
#include "fuse/session/protocol.h"
#include "fuse/session/session.h"
#include "media/device/pool_mounts.h"

namespace pmfuse {
namespace {

fuse_lowlevel_ops all_handlers() {
  fuse_lowlevel_ops handlers{};
  add_name_handlers(handlers);
  add_open_handlers(handlers);
  add_listing_handlers(handlers);
  add_attribute_handlers(handlers);
  add_read_handlers(handlers);
  add_write_handlers(handlers);
  add_control_handler(handlers);
  return handlers;
}

std::string absolute(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) == nullptr ? path : resolved;
}

Outcome<std::unique_ptr<MappedMedium>> open_pool(const std::string& path,
                                                 const OpenOptions& options,
                                                 std::optional<bool> checksums) {
  OpenedPool pool = PMFUSE_TRY(open_or_format(
      path, options,
      {.root_uid = getuid(), .root_gid = getgid(), .checksums = checksums.value_or(true)}));
  const std::string size = format_size(pool.superblock.size_bytes);
  if (pool.formatted) log(LogLevel::kInfo, "formatted {} as a new pool of {}", path, size);
  if (options.create_bytes &&
      *options.create_bytes / kExtentBytes != pool.superblock.size_bytes / kExtentBytes) {
    log(LogLevel::kWarning,
        "size= applies only to a missing pool, so {} stays at {}; 'pmfusectl grow --size' enlarges "
        "it",
        path, size);
  }
  if (checksums &&
      Pool(*pool.medium, pool.superblock).coffer_has(Feature::kChecksums) != checksums) {
    log(LogLevel::kWarning,
        "checksums= applies only to a blank pool; 'pmfusectl coffer set --checksums' changes {}",
        path);
  }
  return std::move(pool.medium);
}

void report_unsafe_shutdowns(const MappedMedium& medium, Volume& engine, const std::string& pool) {
  const std::optional<ShutdownCount> count = medium.shutdown_count();
  if (!count) return;
  const std::uint64_t recent =
      engine.note_shutdown_count(count->device_hash, count->unsafe_shutdowns);
  if (recent == 0) return;
  log(LogLevel::kWarning,
      "the memory under {0} reports {1} unsafe shutdown(s) since the last mount, which may have "
      "lost even fsynced data; unmount and run 'fsck.pmfuse {0}'",
      pool, recent);
}

Workers::Hooks hooks_for(Volume& engine, const Medium& medium, const DaemonOptions& options) {
  Workers::Hooks hooks{.on_syncfs = [&] {
    // The daemon's own call only asks for dirty pages, and must not wait for a frozen coffer.
    if (process_of(static_cast<pid_t>(current_request->pid)) == getpid()) return 0;
    const Result<> synced = flush_all_mappings(engine).and_then([&] { return engine.sync(); });
    return synced ? 0 : synced.error();
  }};
  // An interval that the user gives means "wait".
  if (options.persist_interval) return hooks;
  // A persister thread that is woken may wait a millisecond for a CPU, while this worker has one.
  // On a disk it must stop listening meanwhile, so only one worker at a time does the work itself.
  const auto is_syncing = std::make_shared<std::atomic<bool>>(false);
  hooks.on_pause = [&, is_syncing](absl::FunctionRef<void()> stop_listening) {
    if (!medium.is_paged() || engine.statistics().backlog_records == 0 ||
        is_syncing->exchange(true))
      return engine.start_persisting();
    stop_listening();
    std::ignore = engine.sync();  // A failed medium fails every later call.
    *is_syncing = false;
  };
  return hooks;
}

// Nothing if someone has unmounted.
std::optional<int> await_stop(Server& server, Session& session, const DaemonOptions& options) {
  while (true) {
    const std::optional<int> signal = session.wait();
    if (signal == Session::kWoken) {
      server.restarter->run(server, session);
    } else if (signal == SIGHUP && options.is_in_background) {
      // In front, SIGHUP means that the terminal has gone. Otherwise it is meant as "reload".
      log(LogLevel::kInfo, "ignoring SIGHUP; 'pmfusectl restart' restarts the daemon");
    } else {
      return signal;
    }
  }
}

// How a mount ended, as far as its users' data goes.
struct Ending {
  bool is_still_mounted = false;
  std::size_t cut_off_files = 0;  // Writable ones, whose dirty pages could not be asked for.
  std::uint64_t lost_bytes = 0;
  bool were_losses_reported = false;  // To the writers, by fsync or close.
};

Ending serve_until_stopped(Server& server, Session& session, const std::string& mount_point,
                           const DaemonOptions& options) {
  const std::optional<int> signal = await_stop(server, session, options);
  note_daemon_stopping();
  server.medium.announce(PoolUse::kClosing);

  WritableFiles& files = server.writable_files;
  const std::uint64_t lost_before = files.lost_bytes();
  Ending ending;
  if (signal) {
    log(LogLevel::kInfo, "unmounting {} on SIG{}", mount_point, sigabbrev_np(*signal));
    files.stop(session);
    ending.is_still_mounted = !session.unmount();
  } else {
    ending.is_still_mounted = session.is_at_mount_point();
    // After an unmount nothing is open, although the last RELEASEs may not have come. Only a forced
    // and lazy one leaves mappings behind.
    ending.cut_off_files = ending.is_still_mounted ? files.count() : files.count_mapped(session);
  }
  if (const std::size_t mapped = server.mappings.stop()) {
    log(LogLevel::kWarning,
        "{} file(s) are still mapped directly; the pool cannot be mounted or checked until their "
        "programs end",
        mapped);
  }
  server.scrubber.stop_all();
  server.helpers.stop();
  server.leases.stop();
  ending.lost_bytes = files.lost_bytes();
  ending.were_losses_reported =
      session.options().cache == CacheMode::kWriteback && ending.lost_bytes == lost_before;
  return ending;
}

// Persists all that has reached the engine, and writes the log's last line.
Outcome<> close_pool(Volume& engine, const Ending& ending, const Launch& launch) {
  const std::string& pool = launch.pool;
  const std::string& mount_point = launch.mount_point;
  if (const Result<> persisted = engine.unmount(); !persisted) {
    return problem(persisted.error(),
                   fmt::format("could not make everything durable: {}; run 'fsck.pmfuse {}'",
                               std::strerror(persisted.error()), pool));
  }
  const std::string ended =
      !ending.is_still_mounted
          ? "unmounted " + pool
          : fmt::format("closed {0}, but {1} is busy and gives errors until 'fusermount3 -u {1}'",
                        pool, mount_point);
  if (ending.cut_off_files != 0) {
    return problem(ECONNABORTED,
                   fmt::format("{}; the connection was cut with {} file(s) open for writing, so "
                               "stores that had not been synced may be lost",
                               ended, ending.cut_off_files));
  }
  if (ending.lost_bytes == 0) {
    log(LogLevel::kInfo, "{}; everything is durable", ended);
    return {};
  }
  const std::string loss =
      fmt::format("{}; {} of cached data could not be stored, as the lines above say", ended,
                  format_size(ending.lost_bytes));
  if (!ending.were_losses_reported) return problem(EIO, loss);
  log_line(LogLevel::kWarning, loss);
  return {};
}

// The mount exists for the length of this call.
Outcome<Ending> serve(Server& server, MappedMedium& medium, const std::string& mount_point,
                      const DaemonOptions& options, absl::FunctionRef<void()> on_usable) {
  set_give_up_check(should_give_up_waiting);
  Services services(server, medium, options);
  services.start();
  // As late as can be, since the directory underneath shows from here until the mount.
  PMFUSE_TRY(remove_earlier_mounts(mount_point, server.pool_path));
  const std::unique_ptr<Session> session = PMFUSE_TRY(Session::mount(
      options.marks_source ? marked_source(server.pool_path) : server.pool_path, mount_point,
      options.session, all_handlers(), &server, hooks_for(server.engine, medium, options)));
  services.note_mounted(*session);
  medium.announce(PoolUse::kServing);
  log(LogLevel::kInfo, "mounted {} on {}: {}", server.pool_path, mount_point,
      services.describe_medium());
  const std::uint64_t pool_bytes = server.engine.size_bytes();
  if (const std::uint64_t more = growable_bytes(medium.file(), pool_bytes)) {
    log(LogLevel::kWarning, "the pool uses only {} of that; 'pmfusectl grow' takes the other {}",
        format_size(pool_bytes), format_size(more));
  }
  on_usable();

  return serve_until_stopped(server, *session, mount_point, options);
}

// The same for a mount that exists already, and is paused.
Ending go_on_serving(Successor& successor, Server& server, const Launch& launch,
                     const DaemonOptions& options, const std::string& failure) {
  set_give_up_check(should_give_up_waiting);
  Services services(server, server.medium, options);
  const std::unique_ptr<Session> session = Session::take_over(
      take_over_connection(successor.handover()), launch.mount_point, options.session,
      all_handlers(), &server, hooks_for(server.engine, server.medium, options));
  carry_server(successor.handover(), server, *session);

  successor.commit();
  services.resume(*session);
  server.restarter->finish(failure);
  end_pause();
  services.let_clients_go();
  session->start_guard();
  if (failure.empty()) {
    log(LogLevel::kInfo, "restarted as pmfuse {} on {}: {}", PMFUSE_VERSION, launch.mount_point,
        services.describe_medium());
  }
  return serve_until_stopped(server, *session, launch.mount_point, options);
}

}  // namespace

Outcome<> run_daemon(Launch launch, const DaemonOptions& options,
                     absl::FunctionRef<void()> on_usable) {
  const std::string pool = launch.pool;
  // The medium holds the pool's lock, so it is the first to come and the last to go.
  const std::unique_ptr<MappedMedium> medium =
      PMFUSE_TRY(open_pool(pool, options.pool, options.checksums));
  // Not before, so that waiting for the lock can be interrupted.
  block_stop_signals();
  launch.pool = absolute(pool);
  std::unique_ptr<Medium> recorder;
  if (!options.record_directory.empty())
    recorder = PMFUSE_TRY(crashtest::start_recording(*medium, options.record_directory));
  // A working directory would keep some other file system from being unmounted.
  if (chdir("/") != 0) return problem(errno, "cannot change to the root directory");

  auto engine =
      Volume::mount(recorder ? *recorder : *medium, options.for_engine(*medium),
                    options.session.may_serve_clients() ? shareable_coffers : private_coffers);
  if (!engine) return problem(engine.error().error, pool + ": " + engine.error().message);
  PMFUSE_TRY(check_cache_mode(**engine, options.session));
  report_unsafe_shutdowns(*medium, **engine, launch.pool);

  Restarter restarter(launch);
  Server server{**engine, *medium, launch.pool};
  server.restarter = &restarter;
  const Ending ending = PMFUSE_TRY(serve(server, *medium, launch.mount_point, options, on_usable));
  return close_pool(**engine, ending, launch);
}

Outcome<> take_over_daemon(const TakeOverArguments& arguments, Launch launch,
                           DaemonOptions options) {
  block_stop_signals();
  Successor successor(arguments, launch, options);
  Successor::require(set_memory_aside());
  const std::unique_ptr<MappedMedium> medium = successor.take_pool();
  const MakeCofferFactory factory = take_over_shared_blocks(successor.handover());
  const std::unique_ptr<Volume> engine = Successor::require(
      take_over_volume(successor.handover(), *medium, options.for_engine(*medium), factory));

  Restarter restarter(launch);
  Server server{*engine, *medium, launch.pool};
  server.restarter = &restarter;
  return close_pool(*engine, go_on_serving(successor, server, launch, options, arguments.failure),
                    launch);
}

}  // namespace pmfuse

#include "fuse/daemon.h"

#include <sched.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <thread>

#include "base/log.h"
#include "base/sizes.h"
#include "check/fsck.h"
#include "control/client.h"
#include "direct/reception.h"
#include "engine/cleaner.h"
#include "engine/reclaim.h"
#include "fuse/handlers.h"
#include "fuse/session/session.h"
#include "tools/mkfs/provision.h"

namespace pmfuse {
namespace {

fuse_lowlevel_ops all_handlers() {
  fuse_lowlevel_ops handlers{};
  add_name_handlers(handlers);
  add_open_handlers(handlers);
  add_listing_handlers(handlers);
  add_attribute_handlers(handlers);
  add_content_handlers(handlers);
  add_control_handler(handlers);
  return handlers;
}

std::string absolute(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) == nullptr ? path : resolved;
}

Outcome<std::unique_ptr<MappedMedium>> open_pool(const std::string& path,
                                                 const OpenOptions& options) {
  OpenedPool pool =
      PMFUSE_TRY(open_or_format(path, options, {.root_uid = getuid(), .root_gid = getgid()}));
  const std::string size = format_size(pool.superblock.size_bytes);
  if (pool.formatted) log(LogLevel::kInfo, "formatted {} as a new pool of {}", path, size);
  if (options.create_bytes &&
      *options.create_bytes / kExtentBytes != pool.superblock.size_bytes / kExtentBytes) {
    log(LogLevel::kWarning, "size= applies only to a missing pool, so {} stays at {}", path, size);
  }
  return std::move(pool.medium);
}

void report_unsafe_shutdowns(const MappedMedium& medium, Engine& engine, const std::string& pool) {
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

// An unmount makes the kernel write its dirty pages, but a signal does not, so the daemon asks for
// them as any client would.
void collect_dirty_pages(const std::string& mount_point) {
  std::thread([&] {
    // If the daemon were killed now, this thread would wait for an answer for as long as /dev/fuse
    // stays open. So it must not be one of those that keep it open.
    if (unshare(CLONE_FILES) == 0) closefrom(STDERR_FILENO + 1);
    const Outcome<> synced = sync_mount(mount_point);
    if (!synced) log_line(LogLevel::kError, synced.error().message);
  }).join();
}

// Null if there are to be no direct clients. The mount can do without.
std::unique_ptr<Reception> receive_clients(Server& server, MappedMedium& medium,
                                           const DaemonOptions& options) {
  if (!options.for_engine(medium).shares_direct_coffers || options.session.read_only)
    return nullptr;
  Outcome<std::unique_ptr<Reception>> reception = Reception::open(server.engine, medium);
  if (!reception) {
    log_line(LogLevel::kWarning, reception.error().message);
    return nullptr;
  }
  server.direct_address = (*reception)->address();
  return *std::move(reception);
}

// The mount exists for the length of this call.
Outcome<> serve(Server& server, MappedMedium& medium, const std::string& mount_point,
                const DaemonOptions& options, absl::FunctionRef<void()> on_usable) {
  Reclaimer reclaimer(server.engine);
  reclaimer.start();
  Cleaner cleaner(server.engine);
  if (options.cleaner && !options.session.read_only) cleaner.start();
  const std::unique_ptr<Reception> reception = receive_clients(server, medium, options);
  const std::unique_ptr<Session> session = PMFUSE_TRY(
      Session::mount(server.pool_path, mount_point, options.session, all_handlers(), &server));
  medium.announce(PoolUse::kServing);
  medium.start_prefault();
  log(LogLevel::kInfo, "mounted {} on {}: {}", server.pool_path, mount_point,
      server.medium_description);
  on_usable();

  const std::optional<int> signal = session->wait();
  medium.announce(PoolUse::kClosing);
  if (signal) {
    log(LogLevel::kInfo, "unmounting {} on SIG{}", mount_point, sigabbrev_np(*signal));
    if (session->is_at_mount_point()) collect_dirty_pages(mount_point);
  }
  server.shared_names.stop();
  return {};
}

Outcome<> check_cache_mode(Engine& engine, const SessionOptions& options) {
  if (options.cache != CacheMode::kWriteback || !options.direct || options.read_only) return {};
  for (const CofferInfo& coffer : engine.list_coffers()) {
    if (coffer.settings.mode != CofferMode::kDirect) continue;
    return problem(EINVAL, fmt::format("cache=writeback does not go with the direct coffer {}; "
                                       "leave it out, or add nodirect to do without direct access",
                                       printable(engine.path_of_coffer(coffer.id).value_or(""))));
  }
  return {};
}

}  // namespace

Outcome<> run_daemon(const std::string& pool, const std::string& mount_point,
                     const DaemonOptions& options, absl::FunctionRef<void()> on_usable) {
  // The medium holds the pool's lock, so it is the first to come and the last to go.
  const std::unique_ptr<MappedMedium> medium = PMFUSE_TRY(open_pool(pool, options.pool));
  // Not before, so that waiting for the lock can be interrupted.
  block_stop_signals();
  const std::string pool_path = absolute(pool);
  // A working directory would keep some other file system from being unmounted.
  if (chdir("/") != 0) return problem(errno, "cannot change to the root directory");

  auto engine = Engine::mount(*medium, options.for_engine(*medium));
  if (!engine) return problem(engine.error().error, pool + ": " + engine.error().message);
  PMFUSE_TRY(check_cache_mode(**engine, options.session));
  report_unsafe_shutdowns(*medium, **engine, pool_path);

  Server server{**engine, pool_path, medium->describe()};
  PMFUSE_TRY(serve(server, *medium, mount_point, options, on_usable));

  if (const Result<> persisted = (*engine)->unmount(); !persisted) {
    return problem(persisted.error(),
                   fmt::format("could not make everything durable: {}; run 'fsck.pmfuse {}'",
                               std::strerror(persisted.error()), pool_path));
  }
  log(LogLevel::kInfo, "unmounted {}; everything is durable", pool_path);
  return {};
}

}  // namespace pmfuse

#include "core/fs/file_system.h"

#include <ctime>

#include "base/log.h"
#include "core/fs/call.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

Persister::Options persister_options(FileSystem& fs) {
  const MountOptions& options = fs.options;
  // These never queue a record. Any other sync coffer may be made async while it is mounted.
  if ((options.sync && !options.sync_may_end) || fs.opened.epoch == kNoEpoch ||
      fs.mode == CofferMode::kDirect)
    return {.commit = options.commit, .threads = 0, .queues = 1, .backlog_records = 1};
  // A backlog takes memory, and there may be many coffers.
  const bool is_root = fs.id == fs.pool.root_coffer();
  return {.commit = options.commit,
          .threads = options.persisters,
          .cpus = options.persister_cpus,
          .interval = options.persist_interval,
          .queues = cpus_of(options),
          .backlog_records =
              is_root ? options.backlog_records : std::min(options.backlog_records, 2048U),
          .shares_rounds = options.shares_rounds,
          .is_newest_first = options.persists_newest_first,
          .on_rest = is_root ? std::function<void()>() : [&fs] { fs.inodes.trim(); }};
}

}  // namespace

FileSystem::FileSystem(const Pool& own_pool, const OpenedCoffer& opened_as,
                       const Surroundings& surroundings, SpaceManager& own_space,
                       Coordination& background)
    : options(surroundings.options),
      extensions(surroundings.extensions),
      directory_changes(surroundings.directory_changes),
      host(surroundings.host),
      pool(own_pool),
      id(pool.coffer()),
      opened(opened_as),
      mode(opened.mode),
      space(&own_space),
      marks(pool.extent_limit()),
      health(pool, options.read_only || opened.was_damaged),
      persister(pool.medium(), health, background, persister_options(*this)),
      inodes(persister, ranges, surroundings.cached_inodes,
             /*keeps_spares=*/id == pool.root_coffer() || opened.epoch == kNoEpoch),
      counters_(cpus_of(options)) {
  if (opened.was_damaged)
    health.report({coffer_at(id), "an earlier mount found damage that has not been repaired"});
  if (opened.needs_reclaim) marks.begin();
}

Result<> FileSystem::close(bool has_leaks) {
  persister.stop_threads();
  if (health.is_read_only()) return {};
  PMFUSE_TRY(persister.drain());
  // A coffer that is not marked clean is reclaimed at its next mount.
  const bool is_clean = !has_leaks && !health.is_stopped() && !marks.is_active();
  if ((is_clean && !mark_clean(pool)) || health.has_lost_write()) return refuse(EIO);
  return {};
}

Result<> FileSystem::sync() {
  PMFUSE_TRY(persister.drain());
  if (health.has_lost_write()) return refuse(EIO);
  return {};
}

Space FileSystem::count_space() {
  SpaceManager::Usage usage = space->usage();
  const ExtentTable::Balance balance = host.balance();
  usage.free_pages += balance.obtainable_pages + host.spare_pages();
  const std::uint64_t pool_pages =
      pool.table().usable_of(pool.extent_count()) * (kPagesPerExtent - 1) - 1;
  // A file's tree has a node for every kSlots pages, and so on upwards, and a path to the last.
  constexpr std::uint64_t kPagesPerTreePage =
      (PmTreeNode::kSlots - 1) * (kPageBytes / sizeof(PmTreeNode));
  const std::uint64_t tree_pages = usage.free_pages / kPagesPerTreePage + 2;
  return Space{.total_pages = balance.quota == 0
                                  ? pool_pages
                                  : std::min(pool_pages, balance.quota * kPagesPerExtent),
               .free_pages = usage.free_pages,
               .available_pages = usage.free_pages - std::min(usage.free_pages, tree_pages),
               .used_inodes = usage.used_inodes,
               .free_inodes = usage.free_pages * kPageBytes / (kInodeBytes + 2 * sizeof(PmEntry))};
}

std::uint64_t FileSystem::now() const {
  if (options.clock != nullptr) return pack_time(options.clock());
  timespec time{};
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return pack_time({time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)});
}

void FileSystem::for_each_held(VisitHeld visit) const {
  inodes.for_each_held([&](const CachedInode& inode) {
    // One reference to the root is the file system's own.
    const std::uint64_t references = inode.references - (inode.offset == root() ? 1 : 0);
    if (references != 0) visit({inode.offset, inode.generation, references}, inode);
  });
}

std::vector<HeldInode> FileSystem::held_inodes() const {
  std::vector<HeldInode> held;
  for_each_held([&](const HeldInode& one, const CachedInode& /*inode*/) { held.push_back(one); });
  return held;
}

std::uint64_t FileSystem::count_of(Operation operation) const {
  std::uint64_t sum = 0;
  for (const Counters& cpu : counters_)
    sum += cpu.operations[static_cast<std::size_t>(operation)].load(std::memory_order_relaxed);
  return sum;
}

Result<> Host::enable_feature(Call& call, Feature feature) {
  return pmfuse::enable_feature(call.fs.pool.medium(), feature);
}

int Host::report_lost_data(Call& call, const LostData& lost) {
  if (call.fs.health.may_log_lost_data(lost))
    log_lost_data(lost, fmt::format("inode {}", call.fs.pool.ino_of(lost.inode)));
  return EIO;
}

void log_lost_data(const LostData& lost, std::string_view file) {
  if (lost.is_bad_checksum()) {
    return log(LogLevel::kError,
               "bad checksum at offset {:#x}: bytes {}-{} of {} are damaged; overwrite them whole, "
               "or restore the file",
               lost.offset, lost.position, lost.position + lost.bytes - 1, file);
  }
  log(LogLevel::kError,
      "media error at offset {:#x}: data of {} is lost; overwrite the bad pages whole, or delete "
      "the file",
      lost.offset, file);
}

}  // namespace pmfuse

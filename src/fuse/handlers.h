// The FUSE handlers, in groups. Each translates one request into engine calls. The kernel has
// checked permissions by then (default_permissions), and it keeps file locks itself.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <string>

#include "base/error_counts.h"
#include "control/long_answers.h"
#include "direct/daemon/shareable_coffer.h"
#include "fuse/coffer_moves.h"
#include "fuse/copy_space.h"
#include "fuse/direct_mappings.h"
#include "fuse/early_reads.h"
#include "fuse/full_pool_reads.h"
#include "fuse/leases.h"
#include "fuse/naming_order.h"
#include "fuse/reopen_grants.h"
#include "fuse/sharing_windows.h"
#include "fuse/snapshots/store_log.h"
#include "fuse/writable_files.h"
#include "volume/coffer_table.h"
#include "volume/monitor.h"
#include "volume/scrub/scrubber.h"
#include "volume/volume.h"

namespace pmfuse {

class Restarter;
class Services;

// What the handlers serve.
struct Server {
  Volume& engine;
  MappedMedium& medium;
  std::string pool_path;
  std::atomic<std::uint64_t> writebacks{0};  // WRITEs of the kernel's dirty pages.
  LongAnswers long_answers;
  CofferMoves coffer_moves{engine};
  NamingOrder naming_order{engine};
  Scrubber scrubber{engine};

  // For stats.
  Monitor monitor{engine};
  ErrorCounter errors;
  std::atomic<std::uint64_t> dropped_writebacks{0};

  // For the kernel's page cache.
  HelperThreads helpers;
  WritableFiles writable_files{engine, helpers};
  CopySpace copy_space{engine, writable_files, helpers};
  SharingWindows sharing_windows{engine, writable_files};
  EarlyReads early_reads{engine};
  FullPoolReads full_pool_reads;

  // For snapshots.
  StoreLog store_log{engine};
  std::mutex snapshot_mutex;                      // Held to take or delete one, or to dissolve.
  std::atomic<std::uint64_t> snapshot_inodes{0};  // How far that has got.

  std::mutex reshaping_mutex;  // Held to adopt or dissolve, and to start a scrub. Before the above.
  // How many inodes 'coffer adopt' has copied, and of how many.
  std::atomic<std::uint64_t> adopted_inodes{0};
  std::atomic<std::uint64_t> inodes_to_adopt{0};

  // For direct clients.
  std::atomic<std::uint64_t> direct_address{0};  // Where clients are received, or 0.
  OpenFiles open_files{engine.coffers().pool, mount_block_of(engine)};
  Leases leases{engine, open_files};
  ReopenGrants reopen_grants{engine};
  std::atomic<dev_t> proved_device{0};  // The mount's, once the pool has a proof of it.
  DirectMappings mappings{*this, medium};

  // These two are set before any request is served.
  Services* services = nullptr;
  Restarter* restarter = nullptr;
};

void add_name_handlers(fuse_lowlevel_ops& handlers);
void add_open_handlers(fuse_lowlevel_ops& handlers);
void add_listing_handlers(fuse_lowlevel_ops& handlers);
void add_attribute_handlers(fuse_lowlevel_ops& handlers);
void add_read_handlers(fuse_lowlevel_ops& handlers);
void add_write_handlers(fuse_lowlevel_ops& handlers);
void add_control_handler(fuse_lowlevel_ops& handlers);

}  // namespace pmfuse

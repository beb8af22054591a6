// The Medium of a real pool: joins the file, the mapping, the fault guard and the flush routines.

#include "media/device/mapped_medium.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <set>

#include <fmt/format.h>

#include "base/check.h"
#include "base/cpu.h"
#include "base/log.h"
#include "base/sizes.h"
#include "media/device/device_lock.h"
#include "media/device/fault_guard.h"
#include "media/device/flush_policy.h"
#include "media/device/grow_limit.h"
#include "media/device/mapping.h"
#include "media/device/numa.h"
#include "media/device/page_syncer.h"
#include "media/device/pmem2.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"

namespace pmfuse {
namespace {

// A persistent memory module poisons single lines. A file loses whole pages.
std::uint64_t error_unit_of(const Hardware& hardware) {
  const bool is_module = hardware.has_namespace && hardware.persistence <= Persistence::kUnknown;
  return is_module ? kLineBytes : kPageBytes;
}

// The pages of a file in memory can come from any node.
std::set<unsigned> numa_nodes_of(const PoolFile& file) {
  return file.kind() == PoolKind::kMemoryFile ? online_numa_nodes() : file.hardware().numa_nodes;
}

class RealMedium final : public MappedMedium {
 public:
  RealMedium(PoolFile file, std::unique_ptr<Mapping> mapping, std::optional<Pmem2> pmem2,
             FlushMode mode, const OpenOptions& options)
      : MappedMedium(mapping->base(), file.size_bytes(),
                     {.paged = mode == FlushMode::kMsync,
                      .tallied = !options.as_client,
                      .error_unit_bytes = error_unit_of(file.hardware())}),
        file_(std::move(file)),
        mapping_(std::move(mapping)),
        pmem2_(std::move(pmem2)),
        routines_(pmem2_ ? pmem2_->routines
                         : FlushRoutines::built_in(mode == FlushMode::kCacheLine)),
        bad_blocks_(pmem2_ ? pmem2_->bad_blocks() : options.bad_blocks),
        mode_(mode),
        is_mode_automatic_(options.flush == FlushMode::kAuto),
        is_client_(options.as_client),
        delay_(options.flush_delay),
        guard_(*mapping_, [this] { mark_some_lost(); }),
        syncer_(base()),
        splitter_(is_paged() ? WriteSplit::kOff
                             : choose_write_split(options.write_split, file_.hardware()),
                  file_.hardware().modules) {
    // A client has no persister thread.
    if (!is_client_) near_cpus_ = cpus_near(numa_nodes_of(file_), allowed_cpus());
    for (const BadBlock& block : bad_blocks_) guard_.mark_lost(block.offset, block.bytes);
    if (bad_blocks_.empty() || is_client_) return;
    log(LogLevel::kWarning,
        "{} has bad blocks, which cannot be read; 'ndctl list --media-errors' shows them",
        file_.path());
  }

  ~RealMedium() override { write_out(); }

  Outcome<> lock_device() {
    if (kind() != PoolKind::kDevDax || is_client_) return {};
    return device_lock_.emplace(*this).acquire(file_.path(), file_.is_read_only());
  }

  PoolFile& file() override { return file_; }
  PoolKind kind() const override { return file_.kind(); }
  FlushMode flush_mode() const override { return mode_; }
  WriteSplit write_split() const override { return splitter_.split(); }
  std::optional<ShutdownCount> shutdown_count() const override {
    return pmem2_ ? pmem2_->shutdown_count() : std::nullopt;
  }
  const std::vector<BadBlock>& bad_blocks() const override { return bad_blocks_; }

  std::string describe() const override {
    std::string line =
        fmt::format("{} {}", format_size(size_bytes()), describe_backing(kind(), file_.hardware()));
    if (file_.is_read_only()) return line + ", read-only; nothing is written to it";
    line += fmt::format(", {}", describe_flushing(mode_));
    if (write_split() != WriteSplit::kOff)
      line += fmt::format(", write_split={}", name_of(write_split()));
    if (delay_.count() != 0) line += fmt::format(", {} ns added per line", delay_.count());
    return fmt::format("{}; {}", line, describe_power_cut(mode_, kind(), file_.hardware()));
  }

  unsigned numa_node_count() const override {
    return std::max<unsigned>(numa_nodes_of(file_).size(), 1);
  }
  std::span<const CpuList> near_cpus() const override { return near_cpus_; }

  Outcome<> reserve_space() override { return file_.reserve_space(); }

  std::uint64_t limit_bytes() const override { return mapping_->limit_bytes(); }

  Outcome<> enlarge(std::uint64_t used_bytes, std::uint64_t bytes) override {
    PMFUSE_CHECK(bytes <= limit_bytes());
    PMFUSE_TRY(file_.enlarge(used_bytes, bytes));
    PMFUSE_TRY(mapping_->extend(file_));
    set_size(file_.size_bytes());
    return {};
  }

  Outcome<> reopen(bool read_only) override {
    if (!read_only && is_mode_automatic_)
      PMFUSE_TRY(check_can_be_durable(file_.path(), kind(), file_.hardware()));
    write_out();
    PMFUSE_TRY(file_.reopen(read_only));
    if (read_only) {
      device_lock_.reset();
    } else if (Outcome<> ready = lock_device().and_then([&] { return reserve_space(); }); !ready) {
      device_lock_.reset();
      std::ignore = file_.reopen(/*read_only=*/true);
      return ready;
    }
    mapping_->remap(file_);
    return {};
  }

  void announce(PoolUse use) override { announce_use(file_.fd(), use); }
  void start_prefault() override { mapping_->start_prefault(); }
  void prefault() override { mapping_->prefault(); }
  void drop_page_tables() override {
    mapping_->drop_page_tables(
        [this](Offset at, std::uint64_t bytes) { return is_lost(at, bytes); });
  }
  bool map_extent(std::uint64_t extent, int key) override {
    return mapping_->map_extent(file_.fd(), extent, key);
  }
  // The kernel knows which pages of a file are dirty, and of a device it does not.
  void flush_mapped(Offset offset, std::uint64_t bytes) override {
    if (kind() == PoolKind::kDevDax) return Medium::flush_mapped(offset, bytes);
    if (::msync(base() + offset, bytes, MS_SYNC) != 0) mark_failed();
  }

  bool make_private(Offset offset) override { return mapping_->make_private(offset); }
  void access_guarded(Offset offset, std::uint64_t bytes, Access access) const override {
    guard_.access(offset, bytes, access);
  }

 private:
  // Even if the user has turned msync off, an orderly end leaves the pool on its disk.
  void write_out() {
    if (kind() == PoolKind::kOrdinaryFile && !is_paged() && !file_.is_read_only() && !is_client_) {
      syncer_.add(0, size_bytes());
      syncer_.sync();
    }
  }

  std::uint64_t do_flush(FlushSite /*site*/, Offset offset, std::size_t bytes) override {
    if (mode_ == FlushMode::kNone || file_.is_read_only()) return 0;
    if (is_paged()) {
      syncer_.add(offset, bytes);
    } else {
      routines_.flush(base() + offset, bytes);
    }
    const std::uint64_t lines = lines_in(offset, bytes);
    delay(lines);
    return lines;
  }

  void do_stream(FlushSite site, Offset offset, const void* from, std::size_t bytes) override {
    const bool is_file_data = site == FlushSite::kStreamedData || site == FlushSite::kOverwrite;
    if (is_paged()) {
      // The kernel is about to read these bytes, so they are better left in the caches.
      from != nullptr ? copy(offset, from, bytes) : zero(offset, bytes);
      if (!file_.is_read_only()) syncer_.add(offset, bytes);
      delay(lines_in(offset, bytes));
    } else if (splitter_.split() == WriteSplit::kOff || !is_file_data) {
      stream_piece(offset, from, bytes);
    } else {
      const auto* source = static_cast<const std::byte*>(from);
      splitter_.write(
          offset, bytes,
          [&](Offset piece, std::size_t piece_bytes) {
            stream_piece(piece, source != nullptr ? source + (piece - offset) : nullptr,
                         piece_bytes);
          },
          [&] {
            routines_.drain();
            count_extra_fence();
          });
    }
  }

  void do_fence(FenceSite /*site*/) override {
    if (!is_paged()) {
      routines_.drain();
    } else if (!syncer_.sync()) {
      mark_failed();
    }
  }

  bool overlaps_lost(Offset offset, std::uint64_t bytes) const override {
    return guard_.overlaps_lost(offset, bytes);
  }

  void stream_piece(Offset offset, const void* from, std::size_t bytes) const {
    guard_.access(offset, bytes, [&](Offset part, std::uint64_t part_bytes) {
      const auto* source = static_cast<const std::byte*>(from);
      routines_.stream(base() + part, source != nullptr ? source + (part - offset) : nullptr,
                       part_bytes);
    });
    delay(lines_in(offset, bytes));
  }

  void delay(std::uint64_t lines) const {
    if (delay_.count() == 0) [[likely]]
      return;
    const auto until = std::chrono::steady_clock::now() + static_cast<std::int64_t>(lines) * delay_;
    // A real stall leaves the core to its other hardware thread.
    while (std::chrono::steady_clock::now() < until) relax_cpu();
  }

  // Members are destroyed in reverse order, so the file and its lock go last.
  PoolFile file_;
  const std::unique_ptr<Mapping> mapping_;
  const std::optional<Pmem2> pmem2_;  // A client does without.
  const FlushRoutines routines_;
  const std::vector<BadBlock> bad_blocks_;
  const FlushMode mode_;
  const bool is_mode_automatic_;
  const bool is_client_;
  const std::chrono::nanoseconds delay_;
  FaultGuard guard_;
  PageSyncer syncer_;
  WriteSplitter splitter_;
  std::vector<CpuList> near_cpus_;
  std::optional<DeviceLock> device_lock_;
};

}  // namespace

Outcome<std::unique_ptr<MappedMedium>> MappedMedium::open(const std::string& path,
                                                          const OpenOptions& options) {
  PoolFile file = PMFUSE_TRY(PoolFile::open(path, options));
  PMFUSE_TRY(file.check_large_enough());
  std::unique_ptr<MappedMedium> medium = PMFUSE_TRY(map(std::move(file), options));
  medium->file().keep();
  return medium;
}

Outcome<std::unique_ptr<MappedMedium>> MappedMedium::map(PoolFile file,
                                                         const OpenOptions& options) {
  // Only the automatic mode is refused here. A user who names a flush mode is told at mount whether
  // it is safe.
  if (!file.is_read_only() && options.flush == FlushMode::kAuto)
    PMFUSE_TRY(check_can_be_durable(file.path(), file.kind(), file.hardware()));
  const FlushMode mode = PMFUSE_TRY(choose_flush_mode(options.flush, file.kind(), file.hardware()));
  const std::uint64_t limit_bytes =
      options.grow_limit_bytes.value_or(options.may_grow ? default_grow_limit(file) : 0);
  std::unique_ptr<Mapping> mapping =
      PMFUSE_TRY(Mapping::create(file, options.as_client, limit_bytes));
  std::optional<Pmem2> pmem2;
  if (!options.as_client) pmem2 = PMFUSE_TRY(Pmem2::attach(file, mode == FlushMode::kCacheLine));
  auto medium = std::make_unique<RealMedium>(std::move(file), std::move(mapping), std::move(pmem2),
                                             mode, options);
  if (!options.without_lock) PMFUSE_TRY(medium->lock_device());
  return medium;
}

}  // namespace pmfuse

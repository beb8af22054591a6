#include "media/mapped_medium.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "base/cpu.h"
#include "base/log.h"
#include "base/sizes.h"
#include "media/fault_guard.h"
#include "media/flush_policy.h"
#include "media/mapping.h"
#include "media/page_syncer.h"
#include "media/pmem2.h"
#include "media/pool_file.h"
#include "media/pool_lock.h"

namespace pmfuse {
namespace {

class RealMedium final : public MappedMedium {
 public:
  RealMedium(PoolFile file, std::unique_ptr<Mapping> mapping, Pmem2 pmem2, FlushMode mode,
             const OpenOptions& options)
      : MappedMedium(mapping->base(), file.size_bytes(),
                     {.paged = mode == FlushMode::kMsync, .tallied = !options.as_client}),
        file_(std::move(file)),
        mapping_(std::move(mapping)),
        pmem2_(std::move(pmem2)),
        mode_(mode),
        is_client_(options.as_client),
        delay_(options.flush_delay),
        bad_blocks_(pmem2_.bad_blocks()),
        guard_(*mapping_,
               [this] {
                 mark_some_lost();
                 mark_failed();
               }),
        syncer_(base()),
        splitter_(is_paged() ? WriteSplit::kOff
                             : choose_write_split(options.write_split, file_.hardware()),
                  file_.hardware().modules) {
    if (bad_blocks_.empty()) return;
    mark_some_lost();
    log(LogLevel::kWarning,
        "{} has bad blocks, which cannot be read; 'ndctl list --media-errors' shows them",
        file_.path());
  }

  ~RealMedium() override {
    // Even if the user has turned msync off, an orderly end leaves the pool on its disk.
    if (kind() == PoolKind::kOrdinaryFile && !is_paged() && !file_.is_read_only() && !is_client_) {
      syncer_.add(0, size_bytes());
      syncer_.sync();
    }
  }

  PoolFile& file() override { return file_; }
  PoolKind kind() const override { return file_.kind(); }
  FlushMode flush_mode() const override { return mode_; }
  WriteSplit write_split() const override { return splitter_.split(); }
  std::optional<ShutdownCount> shutdown_count() const override { return pmem2_.shutdown_count(); }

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
    // The pages of a file in memory can come from any node.
    const std::size_t nodes = kind() == PoolKind::kMemoryFile
                                  ? find_paths("/sys/devices/system/node/node[0-9]*").size()
                                  : file_.hardware().numa_nodes.size();
    return std::max<unsigned>(nodes, 1);
  }

  Outcome<> reserve_space() override { return file_.reserve_space(); }
  void announce(PoolUse use) override { announce_use(file_.fd(), use); }
  void start_prefault() override { mapping_->start_prefault(); }
  void prefault() override { mapping_->prefault(); }
  bool map_extent(std::uint64_t extent, int key) override {
    return mapping_->map_extent(file_.fd(), extent, key);
  }
  bool make_private(Offset offset) override { return mapping_->make_private(offset); }

 private:
  std::uint64_t do_flush(FlushSite /*site*/, Offset offset, std::size_t bytes) override {
    if (mode_ == FlushMode::kNone || file_.is_read_only()) return 0;
    if (is_paged()) {
      syncer_.add(offset, bytes);
    } else {
      pmem2_.flush(base() + offset, bytes);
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
            pmem2_.drain();
            count_extra_fence();
          });
    }
  }

  void do_fence(FenceSite /*site*/) override {
    if (!is_paged()) {
      pmem2_.drain();
    } else if (!syncer_.sync()) {
      mark_failed();
    }
  }

  bool overlaps_lost(Offset offset, std::uint64_t bytes) const override {
    return guard_.overlaps_lost(offset, bytes) ||
           std::ranges::any_of(bad_blocks_, [&](const BadBlock& block) {
             return std::max(offset, block.offset) <
                    std::min(offset + bytes, block.offset + block.bytes);
           });
  }

  void stream_piece(Offset offset, const void* from, std::size_t bytes) const {
    pmem2_.stream(base() + offset, from, bytes);
    delay(lines_in(offset, bytes));
  }

  void delay(std::uint64_t lines) const {
    if (delay_.count() == 0) [[likely]]
      return;
    const auto until = std::chrono::steady_clock::now() + static_cast<std::int64_t>(lines) * delay_;
    // A real stall leaves the core to its other hardware thread.
    while (std::chrono::steady_clock::now() < until) relax_cpu();
  }

  // In this order, so that the lock is the last thing to go.
  PoolFile file_;
  const std::unique_ptr<Mapping> mapping_;
  const Pmem2 pmem2_;
  const FlushMode mode_;
  const bool is_client_;
  const std::chrono::nanoseconds delay_;
  const std::vector<BadBlock> bad_blocks_;
  FaultGuard guard_;
  PageSyncer syncer_;
  WriteSplitter splitter_;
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
  const FlushMode mode = PMFUSE_TRY(choose_flush_mode(options.flush, file.kind(), file.hardware()));
  std::unique_ptr<Mapping> mapping = PMFUSE_TRY(Mapping::create(file, options.as_client));
  Pmem2 pmem2 = PMFUSE_TRY(Pmem2::attach(file, mode == FlushMode::kCacheLine));
  return std::make_unique<RealMedium>(std::move(file), std::move(mapping), std::move(pmem2), mode,
                                      options);
}

}  // namespace pmfuse

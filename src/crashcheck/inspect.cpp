#include "crashcheck/inspect.h"

#include <sys/stat.h>

#include <fmt/core.h>

#include "base/cpu.h"
#include "check/fsck.h"
#include "crashcheck/dice.h"
#include "crashcheck/observe.h"
#include "engine/reclaim.h"
#include "format/objects.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::string_view kProbeName = "written after the crash";
constexpr std::uint64_t kProbeBytes = 300;  // Too many for the inode to hold.
constexpr std::uint64_t kExtensionBytes = 3 * kPageBytes;

// Stands for the quarter of a million mounts after which an epoch comes round again. Clean mounts
// can bring a clean pool to any epoch. Mounts that crash at once bring an unclean one back to the
// epoch of its first crash.
void age(Medium& medium, Dice& dice) {
  const Offset coffer = coffer_at(root_coffer_of(medium.size_bytes()));
  const Offset epoch_at = coffer + offsetof(PmCoffer, epoch);
  std::uint64_t again = medium.load(coffer + offsetof(PmCoffer, unclean_since)) & kValueMask;
  if (again == 0) again = (medium.load(epoch_at) & kValueMask) + kEpochMax - dice.below(3);
  medium.store(epoch_at, seal((again + kEpochMax - 2) % kEpochMax + 1));
}

// What a user does with a pool after a crash.
class Survivor {
 public:
  Survivor(Engine& engine, const Tree& tree, FileId last_id)
      : engine_(engine), tree_(tree), last_id_(last_id) {}

  // False if the pool is full.
  Outcome<bool> make_file() {
    const Result<Stat> file = engine_.create(kRootIno, kProbeName, S_IFREG | kFileMode);
    if (!file && file.error() == ENOSPC) return false;
    probe_ = PMFUSE_TRY(must("creating a file", file));
    if (probe_->generation > last_id_) return true;
    return violation(fmt::format("a new file has generation {}, though {} was given out before",
                                 probe_->generation, last_id_));
  }

  Outcome<bool> write_file() {
    if (!probe_) return false;
    static const std::string kData = data_of(0, 0, kProbeBytes);
    const Result<std::size_t> done = engine_.write(probe_->ino, 0, std::as_bytes(std::span(kData)));
    if (!done && done.error() == ENOSPC) return false;
    std::string back(PMFUSE_TRY(must("writing", done)), '\0');
    PMFUSE_TRY(
        must("reading", engine_.read(probe_->ino, 0, std::as_writable_bytes(std::span(back)))));
    if (back != kData) return violation("a new file does not hold what was written to it");
    return true;
  }

  Outcome<> delete_probe() {
    if (!probe_) return {};
    engine_.forget(std::exchange(probe_, {})->ino);
    return must("unlink", engine_.unlink(kRootIno, kProbeName));
  }

  Outcome<> delete_everything() {
    for (const auto& [name, value] : tree_.files.at(tree_.root).xattrs)
      PMFUSE_TRY(must("removexattr", engine_.remove_xattr(kRootIno, name)));
    PMFUSE_TRY(empty_directory(kRootIno, tree_.root));
    return delete_probe();
  }

 private:
  Outcome<> empty_directory(Ino ino, FileId id) {
    for (const auto& [name, child] : tree_.files.at(id).entries) {
      const Stat stat = PMFUSE_TRY(must("lookup", engine_.lookup(ino, name)));
      if (S_ISDIR(stat.mode)) {
        PMFUSE_TRY(empty_directory(stat.ino, child));
        PMFUSE_TRY(must("rmdir", engine_.rmdir(ino, name)));
      } else {
        if (S_ISREG(stat.mode)) PMFUSE_TRY(extend(stat, name));
        PMFUSE_TRY(must("unlink", engine_.unlink(ino, name)));
      }
      engine_.forget(stat.ino);
    }
    return {};
  }

  // Bytes and pointers that a crash left beyond the end of a file must not come back to life.
  Outcome<> extend(const Stat& file, const std::string& name) {
    const std::uint64_t size = std::min(file.size_bytes + kExtensionBytes, kFileBytesMax);
    PMFUSE_TRY(must("extending a file", engine_.set_attributes(file.ino, {.size_bytes = size})));
    bool all_zero = true;
    PMFUSE_TRY(must(
        "reading",
        engine_.read_in_place(file.ino, file.size_bytes, kExtensionBytes, [&](auto pieces) {
          static constexpr std::array<char, kExtensionBytes> kZeros{};
          for (const iovec& piece : pieces)
            all_zero = all_zero && std::memcmp(piece.iov_base, kZeros.data(), piece.iov_len) == 0;
        })));
    if (all_zero) return {};
    return violation(
        fmt::format("extending '{}' from {} bytes shows stale bytes", name, file.size_bytes));
  }

  Engine& engine_;
  const Tree& tree_;
  const FileId last_id_;
  std::optional<Stat> probe_;
};

Outcome<> expect_all_space(Engine& engine, const Space& empty) {
  const Space space = PMFUSE_TRY(must("statfs", engine.space()));
  if (space.free_pages == empty.free_pages && space.used_inodes == empty.used_inodes) return {};
  return violation(fmt::format(
      "with everything deleted and reclaimed, {} pages are free and {} inodes used; a new pool "
      "has {} and {}",
      space.free_pages, space.used_inodes, empty.free_pages, empty.used_inodes));
}

Outcome<> use_and_empty(Engine& engine, const Tree& tree, const Inspection& inspection,
                        Dice& dice) {
  Survivor survivor(engine, tree, inspection.contract.last_id());
  Reclaimer reclaimer(engine);
  if (dice.one_in(2)) reclaimer.finish();
  PMFUSE_TRY(survivor.make_file());
  if (inspection.seen_before) return {};
  const bool wrote = PMFUSE_TRY(survivor.write_file());
  if (dice.one_in(2)) reclaimer.finish();
  PMFUSE_TRY(survivor.delete_everything());
  reclaimer.finish();
  if (!wrote) {
    if (!PMFUSE_TRY(survivor.make_file()) || !PMFUSE_TRY(survivor.write_file()))
      return violation("the pool is full though everything has been deleted");
    PMFUSE_TRY(survivor.delete_probe());
  }
  return expect_all_space(engine, inspection.empty_pool);
}

}  // namespace

Outcome<> inspect(RewindableMedium& medium, const Inspection& inspection) {
  if (!inspection.seen_before) PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));

  Dice dice(inspection.seed);
  const MountOptions options{.sync = dice.one_in(16),
                             .backlog_records = 256,
                             .cpus = 1 + static_cast<unsigned>(dice.below(3)),
                             .atime = AtimeMode::kNever};
  const bool aged = dice.one_in(4);
  const bool thorough = dice.one_in(16) && !inspection.seen_before;
  if (thorough) {
    const Tree tree = PMFUSE_TRY(observe_read_only(medium));
    PMFUSE_TRY(
        within(inspection.contract.judge(tree), [] { return std::string("Mounted read-only:"); }));
  }
  const auto use = [&]() -> Outcome<> {
    if (aged) age(medium, dice);
    pretend_cpu(static_cast<int>(dice.below(options.cpus)));
    set_clock(1'000'000);
    Mount engine = PMFUSE_TRY(mount(medium, options));
    const Tree tree = PMFUSE_TRY(observe(*engine));
    PMFUSE_TRY(inspection.contract.judge(tree));
    PMFUSE_TRY(use_and_empty(*engine, tree, inspection, dice));
    if (!thorough) return {};
    PMFUSE_TRY(unmount(std::move(engine)));
    return expect_no_fsck_errors(medium, "once the pool has been emptied");
  };
  return within(use(), [&] {
    return fmt::format("Mounted{} with {} CPUs{}:", options.sync ? " sync" : "", options.cpus,
                       aged ? ", after the epoch has come round" : "");
  });
}

Outcome<Tree> observe_read_only(RewindableMedium& medium) {
  const std::uint64_t stores = medium.shared_stores();
  Outcome<Tree> tree = mount(medium, {.read_only = true, .backlog_records = 16, .cpus = 1})
                           .and_then([](Mount engine) -> Outcome<Tree> {
                             Tree seen = PMFUSE_TRY(observe(*engine));
                             PMFUSE_TRY(unmount(std::move(engine)));
                             return seen;
                           });
  medium.discard_private();
  if (medium.shared_stores() != stores) return violation("a read-only mount stored to the pool");
  return tree;
}

Outcome<> expect_no_fsck_errors(RewindableMedium& medium, std::string_view when) {
  const std::uint64_t stores = medium.shared_stores();
  const Outcome<FsckReport> report = fsck(medium);
  medium.discard_private();
  if (!report) return violation(fmt::format("fsck fails {}: {}", when, report.error().message));
  if (medium.shared_stores() != stores) return violation("fsck -n stored to the pool");
  if (!report->errors.empty())
    return violation(fmt::format("fsck finds an error {}: {}", when, describe(report->errors[0])));
  if (report->was_clean && report->reclaimable_bytes != 0) {
    return violation(fmt::format("fsck finds {} leaked bytes {}, but no mount will reclaim them",
                                 report->reclaimable_bytes, when));
  }
  return {};
}

}  // namespace pmfuse::crashcheck

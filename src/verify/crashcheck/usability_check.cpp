#include "verify/crashcheck/usability_check.h"

#include <sys/stat.h>

#include <fmt/format.h>

#include "format/objects.h"
#include "verify/crashcheck/caller.h"
#include "verify/crashcheck/observe.h"
#include "volume/coffer.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::string_view kProbeName = "written after the crash";
constexpr std::uint64_t kProbeBytes = 300;  // Too many for the inode to hold.
constexpr std::uint64_t kExtensionBytes = 3 * kPageBytes;
// The header, the intent slots and the page of the root inode.
constexpr std::uint64_t kEmptyCofferPages = 1 + kIntentSlotCount + 1;

// How many pages the maps of a coffer show as used, apart from the maps themselves.
std::uint64_t pages_in_maps(const Medium& medium, CofferId coffer) {
  std::uint64_t pages = 0;
  for (Offset extent = 0; extent < medium.size_bytes(); extent += kExtentBytes) {
    if (medium.load(first_table_word_at(extent_of(extent))) != seal(coffer)) continue;
    for (Offset page = extent + kPageBytes; page < extent + kExtentBytes; page += kPageBytes)
      pages += medium.load(map_word_at(page)) != 0 ? 1 : 0;
  }
  return pages;
}

// A new file, which shows that a coffer can still be written to.
class Probe {
 public:
  Probe(Volume& engine, Ino directory, FileId last_id)
      : engine_(engine), directory_(directory), last_id_(last_id) {}

  // make() and write() return false if there is no space.
  Outcome<bool> make() {
    const Result<Stat> file = engine_.create(directory_, kProbeName, S_IFREG | kFileMode);
    if (!file && is_lack_of_space(file.error())) return false;
    file_ = PMFUSE_TRY(must("creating a file", file));
    if (file_->generation > last_id_) return true;
    return violation(fmt::format("a new file has generation {}, though {} was given out before",
                                 file_->generation, last_id_));
  }

  Outcome<bool> write() {
    if (!file_) return false;
    static const std::string kData = data_of(0, 0, kProbeBytes);
    const Result<std::size_t> done = engine_.write(file_->ino, 0, std::as_bytes(std::span(kData)));
    if (!done && is_lack_of_space(done.error())) return false;
    std::string back(PMFUSE_TRY(must("writing", done)), '\0');
    PMFUSE_TRY(
        must("reading", engine_.read(file_->ino, 0, std::as_writable_bytes(std::span(back)))));
    if (back != kData) return violation("a new file does not hold what was written to it");
    return true;
  }

  Outcome<> remove() {
    if (!file_) return {};
    engine_.forget(std::exchange(file_, {})->ino);
    return must("unlink", engine_.unlink(directory_, kProbeName));
  }

 private:
  Volume& engine_;
  const Ino directory_;
  const FileId last_id_;
  std::optional<Stat> file_;
};

class UsabilityCheck {
 public:
  UsabilityCheck(Volume& engine, const Medium& medium, const Tree& tree,
                 const Inspection& inspection, Rng& rng)
      : engine_(engine),
        medium_(medium),
        tree_(tree),
        inspection_(inspection),
        rng_(rng),
        last_id_(std::max(inspection.contract.last_id(), tree.files.rbegin()->first)),
        reclaimer_(engine) {}

  Outcome<> run() {
    PMFUSE_TRY(clear_flags());
    Probe probe(engine_, kRootIno, last_id_);
    if (rng_.one_in(2)) reclaimer_.finish();
    PMFUSE_TRY(probe.make());
    if (inspection_.seen_before) return {};
    const bool wrote = PMFUSE_TRY(probe.write());
    if (rng_.one_in(2)) reclaimer_.finish();
    PMFUSE_TRY(empty_coffer(kRootIno, tree_.root, probe, wrote));
    if (tree_.settings_of(kRootCoffer).quota_bytes != 0)
      PMFUSE_TRY(
          must("lifting the quota", engine_.admin().set_coffer(engine_.coffer_of(kRootIno), {})));
    return expect_all_space();
  }

 private:
  Outcome<> clear_flags() {
    for (const auto& [id, file] : tree_.files) {
      if ((file.flags & (kImmutable | kAppendOnly)) == 0) continue;
      Caller caller(engine_);
      PMFUSE_TRY(must("chattr", caller.call({Verb::kChattr, *tree_.path_of(id), "-"}, 0)));
      caller.forget_all();
    }
    return {};
  }

  Outcome<> empty_coffer(Ino root, FileId id, Probe& probe, bool wrote) {
    for (const auto& [name, value] : tree_.files.at(id).xattrs)
      PMFUSE_TRY(must("removexattr", engine_.remove_xattr(root, name)));
    PMFUSE_TRY(empty_directory(root, id));
    PMFUSE_TRY(probe.remove());
    reclaimer_.finish();
    if (wrote) return {};
    if (!PMFUSE_TRY(probe.make()) || !PMFUSE_TRY(probe.write()))
      return violation("a coffer is full though everything in it has been deleted");
    return probe.remove();
  }

  Outcome<> empty_directory(Ino ino, FileId id) {
    for (const auto& [name, child] : tree_.files.at(id).entries) {
      const Stat stat = PMFUSE_TRY(must("lookup", engine_.lookup(ino, name)));
      if (tree_.is_coffer(child)) {
        PMFUSE_TRY(delete_coffer(ino, name, stat));
        continue;
      }
      if (S_ISDIR(stat.mode)) {
        PMFUSE_TRY(empty_directory(stat.ino, child));
        PMFUSE_TRY(must("rmdir", engine_.rmdir(ino, name)));
      } else {
        if (S_ISREG(stat.mode)) PMFUSE_TRY(expect_no_leftovers(stat, name));
        if (S_ISREG(stat.mode)) PMFUSE_TRY(extend(stat, name));
        PMFUSE_TRY(must("unlink", engine_.unlink(ino, name)));
      }
      engine_.forget(stat.ino);
    }
    return {};
  }

  // Deleting a coffer frees its extents whole, which would hide a leak inside the coffer. So most
  // coffers are first emptied, and their used pages counted.
  Outcome<> delete_coffer(Ino directory, const std::string& name, const Stat& root) {
    const bool forces = rng_.one_in(4) && !holds_coffer(root.generation);
    Probe probe(engine_, root.ino, last_id_);
    PMFUSE_TRY(probe.make());
    const bool wrote = PMFUSE_TRY(probe.write());
    if (forces) {
      PMFUSE_TRY(probe.remove());
    } else {
      PMFUSE_TRY(empty_coffer(root.ino, root.generation, probe, wrote));
      PMFUSE_TRY(expect_empty(name, root.ino));
    }
    engine_.forget(root.ino);
    return must("deleting a coffer", engine_.admin().delete_coffer(directory, name, forces));
  }

  bool holds_coffer(FileId directory) const {
    return std::ranges::any_of(tree_.files.at(directory).entries, [&](const auto& entry) {
      return tree_.is_coffer(entry.second) || holds_coffer(entry.second);
    });
  }

  // Deleting the file would hide provisional pages that reclaim has missed.
  Outcome<> expect_no_leftovers(const Stat& file, const std::string& name) {
    if (PMFUSE_TRY(count_provisional_pages(engine_, file)) == 0) return {};
    if (!engine_.superblock().has(Feature::kProvisional))
      return violation(fmt::format("'{}' has provisional pages, but the feature is off", name));
    if (engine_.coffer(file.ino).reclaim().is_pending()) return {};
    return violation(fmt::format("'{}' still has provisional pages after reclaim", name));
  }

  // Bytes and pointers that a crash left beyond the end of a file must not reappear when the file
  // grows.
  Outcome<> extend(const Stat& file, const std::string& name) {
    const std::uint64_t size = std::min(file.size_bytes + kExtensionBytes, kFileBytesMax);
    const Result<Stat> extended = engine_.set_attributes(file.ino, {.size_bytes = size});
    if (!extended && is_lack_of_space(extended.error()) &&
        PMFUSE_TRY(has_shared_tail(engine_, file)))
      return {};
    PMFUSE_TRY(must("extending a file", extended));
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

  Outcome<> expect_empty(const std::string& name, Ino root) {
    const Space space = PMFUSE_TRY(must("statfs", engine_.space(root)));
    const std::uint64_t pages = pages_in_maps(medium_, engine_.coffer_of(root));
    if (pages == kEmptyCofferPages && space.used_inodes == 1) return {};
    return violation(fmt::format(
        "with everything in it deleted and reclaimed, the coffer '{}' uses {} pages and {} inodes; "
        "a new one uses {} and 1",
        name, pages, space.used_inodes, kEmptyCofferPages));
  }

  Outcome<> expect_all_extents() {
    const CofferId root = engine_.coffer_of(kRootIno);
    PMFUSE_TRY(must("compacting", engine_.admin().compact(root)));
    for (std::uint64_t extent = root + 1; extent < medium_.size_bytes() / kExtentBytes; ++extent) {
      if (medium_.load(first_table_word_at(extent)) == seal(kFreeExtent)) continue;
      return violation(
          fmt::format("with everything deleted and cleaned, extent {} is not free", extent));
    }
    return {};
  }

  Outcome<> expect_all_space() {
    PMFUSE_TRY(expect_all_extents());
    const Space& empty = inspection_.empty_pool;
    const Space space = PMFUSE_TRY(must("statfs", engine_.space()));
    if (space.free_pages == empty.free_pages && space.used_inodes == empty.used_inodes) return {};
    return violation(fmt::format(
        "with everything deleted and reclaimed, {} pages are free and {} inodes used; a new pool "
        "has {} and {}",
        space.free_pages, space.used_inodes, empty.free_pages, empty.used_inodes));
  }

  Volume& engine_;
  const Medium& medium_;
  const Tree& tree_;
  const Inspection& inspection_;
  Rng& rng_;
  const FileId last_id_;
  ReclaimThread reclaimer_;
};

}  // namespace

Outcome<> use_and_empty(Volume& engine, const Medium& medium, const Tree& tree,
                        const Inspection& inspection, Rng& rng) {
  return UsabilityCheck(engine, medium, tree, inspection, rng).run();
}

}  // namespace pmfuse::crashcheck

#include "format/dissolve.h"

#include <sys/stat.h>

#include "base/log.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

constexpr Offset kDissolvingCofferAt = kDissolveOffset + offsetof(PmDissolve, coffer);
// Each costs a reader that may not write 2 MiB of memory.
constexpr std::size_t kPrivateExtentsMax = 512;

class OwnerChange {
 public:
  // Throws Damage unless the two describe a coffer and its name, before the change or during it.
  OwnerChange(const Pool& pool, std::uint64_t child, Offset link)
      : pool_(pool), medium_(pool.medium()), child_(static_cast<CofferId>(child)), link_(link) {
    const auto check = [](bool is_sound) {
      if (!is_sound) throw Damage{kDissolveOffset, "bad record of a dissolve"};
    };
    check(child > pool.root_coffer() && child < pool.extent_count());
    const auto owner_of = [&](std::uint64_t extent) { return read(pool.owner_word_at(extent)); };
    const std::uint64_t parent = owner_of(extent_of(pool.checked(link, sizeof(PmLink))));
    check(parent != child && parent < pool.extent_count() && owner_of(parent) == parent);
    parent_ = static_cast<CofferId>(parent);
    const std::uint64_t home_owner = owner_of(child);
    check(home_owner == child || home_owner == parent);

    const Offset gate = pool.checked(read(gate_link_at(child_)), kInodeBytes);
    const Offset named = Pointer(read(link)).offset();
    check(named == gate || named == pool.checked(root_inode_at(child_), kInodeBytes));
    directory_ = pool.checked(read(parent_link_of(gate)), kInodeBytes);

    for (std::uint32_t extent = pool.root_coffer(); extent < pool.extent_count(); ++extent) {
      if (word_of(extent) == seal(child_) && medium_.probe(extent * kExtentBytes, kPageBytes))
        maps_.push_back(extent);
    }
  }

  // False if the medium failed. A lost page alone stops nothing, or the record would outlast the
  // changes that are built on it.
  [[nodiscard]] bool apply_durably() {
    const auto rewrite = [&](Offset offset, std::uint64_t word) {
      medium_.store(offset, word);
      // A word's neighbour comes next, if that changes too, so a line is flushed only once.
      if (unflushed_ != 0 && unflushed_ / kLineBytes != offset / kLineBytes) flush();
      unflushed_ = offset;
    };
    const auto end_step = [&] {
      flush();
      return medium_.fence(FenceSite::kNewOwner) || !medium_.has_failed();
    };
    rewrite_maps_and_links(rewrite);
    if (!end_step()) return false;
    rewrite_table(rewrite);
    return end_step();
  }

  // False if that takes too much memory.
  [[nodiscard]] bool apply_privately() {
    bool has_room = maps_.size() <= kPrivateExtentsMax;
    const auto rewrite = [&](Offset offset, std::uint64_t word) {
      if (medium_.load(offset) == word) return;
      has_room = has_room && medium_.make_private(offset);
      if (has_room) medium_.store(offset, word);
    };
    rewrite_maps_and_links(rewrite);
    rewrite_table(rewrite);
    return has_room;
  }

 private:
  using Rewrite = absl::FunctionRef<void(Offset, std::uint64_t)>;

  void rewrite_maps_and_links(Rewrite rewrite) const {
    for (const std::uint32_t extent : maps_) {
      const Offset map = extent * kExtentBytes;
      // A map's checksum does not cover its owner, so only the home's becomes wrong.
      const std::uint64_t sum = extent == child_ ? 0 : medium_.load(map) & kMapSumMask;
      rewrite(map, map_word(PageKind::kMap, parent_) | sum);
      if (extent != child_) continue;
      for (Offset page = coffer_at(child_); page < root_inode_at(child_); page += kPageBytes)
        rewrite(map_word_at(page), 0);
    }
    const auto set_link = [&](Offset link, Pointer target) {
      rewrite(latest_word_at(link), 0);
      rewrite(link, seal(target.bits()));
    };
    set_link(parent_link_of(root_inode_at(child_)), Pointer(directory_));
    set_link(link_, Pointer(root_inode_at(child_), S_IFDIR >> 12));
  }

  // The parent's words are included, since a killed process may have stored some without a flush.
  void rewrite_table(Rewrite rewrite) const {
    for (std::uint32_t extent = pool_.root_coffer(); extent < pool_.extent_count(); ++extent) {
      const std::uint64_t word = word_of(extent);
      for (const CofferId kind : {CofferId{0}, kWholeExtent}) {
        if (word == seal(child_ + kind) || word == seal(parent_ + kind))
          rewrite(pool_.owner_word_at(extent), seal(parent_ + kind));
      }
    }
  }

  void flush() {
    if (unflushed_ != 0) medium_.flush(FlushSite::kNewOwner, std::exchange(unflushed_, 0), 8);
  }
  std::uint64_t read(Offset offset) const {
    pool_.check_readable(offset, 8);
    return pool_.unseal(offset);
  }
  std::uint64_t word_of(std::uint32_t extent) const {
    const Offset at = pool_.owner_word_at(extent);
    return medium_.is_lost(at, 8) ? 0 : medium_.load(at);
  }

  const Pool& pool_;
  Medium& medium_;
  const CofferId child_;
  const Offset link_;
  CofferId parent_ = 0;
  Offset directory_ = 0;             // The one that has the coffer's name.
  std::vector<std::uint32_t> maps_;  // Those that the table still gives to the child.
  Offset unflushed_ = 0;
};

[[nodiscard]] bool persist_dissolve_record(Medium& medium) {
  medium.flush(FlushSite::kDissolve, kDissolveOffset, sizeof(PmDissolve));
  return medium.fence(FenceSite::kDissolve);
}

// The record is stored, and with no `change` it is only retired.
Result<> carry_out_dissolve(Medium& medium, std::optional<OwnerChange>& change) {
  if (change) {
    if (!persist_dissolve_record(medium)) return refuse(EIO);  // Commit point.
    if (!change->apply_durably()) return refuse(EIO);
  }
  medium.store(kDissolvingCofferAt, 0);
  if (!persist_dissolve_record(medium)) return refuse(EIO);
  std::ignore = disable_feature(medium, Feature::kDissolving);  // Left on, it does no harm.
  return {};
}

}  // namespace

Result<> dissolve_on_medium(const Pool& pool, CofferId coffer, Offset link) {
  Medium& medium = pool.medium();
  pool.check_readable(kDissolveOffset, sizeof(PmDissolve));
  std::optional<OwnerChange> change(std::in_place, pool, coffer, link);
  PMFUSE_TRY(enable_feature(medium, Feature::kDissolving));
  medium.store(kDissolveOffset, seal(link));
  medium.store(kDissolvingCofferAt, seal(coffer));
  return carry_out_dissolve(medium, change);
}

Outcome<> finish_dissolve(Medium& medium, bool read_only) {
  const Outcome<FoundSuperblock> found = find_superblock(medium);
  if (!found || !found->superblock.has(Feature::kDissolving)) return {};
  const Pool pool(medium, found->superblock);
  std::optional<OwnerChange> change;
  try {
    pool.check_readable(kDissolveOffset, sizeof(PmDissolve));
    if (medium.load(kDissolvingCofferAt) != 0)
      change.emplace(pool, pool.unseal(kDissolvingCofferAt), pool.unseal(kDissolveOffset));
  } catch (const Damage& damage) {
    // The coffer still has its link to its gate, so nothing takes it for deleted.
    log(LogLevel::kError,
        "damage at offset {:#x}: {}; a coffer may be half dissolved, which fsck.pmfuse -y mends",
        damage.offset, damage.what);
    if (medium.is_lost(kDissolveOffset, sizeof(PmDissolve))) return {};
  }
  if (read_only) {
    if (!change || change->apply_privately()) return {};
    return problem(
        ENOMEM,
        "a crash has cut 'coffer dissolve' short, and it takes too much memory to finish "
        "that without writing; mount the pool for writing, or run fsck.pmfuse -p");
  }
  if (carry_out_dissolve(medium, change)) return {};
  return problem(EIO, "the pool cannot be written; check the device and the kernel's log");
}

}  // namespace pmfuse

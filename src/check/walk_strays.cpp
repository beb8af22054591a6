// Salvage: what is allocated, but was not reached from the root.
//
// An entry's key depends on the index that it belongs to, so a stray entry can be put back under
// its own name even if the directory's inode and every node are gone. Inodes that still have no
// name are orphans, and data pages that no tree holds are remnants.
#include <sys/stat.h>

#include <algorithm>

#include "check/index_builder.h"
#include "check/walker.h"
#include "format/checksum.h"

namespace pmfuse {
namespace {

// A zeroed pointer looks like a null one, so in a clean pool any directory may have lost entries.
// Trying every stray against every directory is quadratic; this allows it a few seconds.
constexpr std::uint64_t kSpeculativeHashesMax = 1 << 28;

const PmEntry& entry_at(const Pool& pool, Offset entry) {
  return *reinterpret_cast<const PmEntry*>(pool.medium().bytes_at(entry));
}

// A cheap test, which tells entries from nodes, values and most junk.
bool looks_like_entry(const Pool& pool, Offset offset) {
  if (pool.medium().is_lost(offset, kLineBytes)) return false;
  const PmEntry& entry = entry_at(pool, offset);
  if (entry.name_bytes == 0 || entry.key >> kKeyBits != 0) return false;
  const std::uint64_t slot = slot_bytes(lines_for(entry_bytes(entry.name_bytes)));
  const Offset target = recover_link(pool, target_link_of(offset)).value_or(Pointer()).offset();
  return offset % slot == 0 && !pool.medium().is_lost(offset, slot) &&
         pool.can_hold(target, kLineBytes);
}

EntryImage image_of(const Pool& pool, Offset offset) {
  const PmEntry& entry = entry_at(pool, offset);
  return {entry.key, {entry.name.data(), entry.name_bytes}};
}

bool is_directory(const std::optional<RecoveredInode>& found) {
  return found && S_ISDIR(found->image.twin.attributes.mode);
}

// The pages of xattr values have the last indexes, which only a huge file reaches too.
void drop_xattr_pages(std::vector<DataPage>& pages) {
  const auto leads_up_to_them = [](const DataPage& page) {
    return page.index == PmValue::kFirstPageIndex - 1;
  };
  if (std::any_of(pages.begin(), pages.end(), leads_up_to_them)) return;
  std::erase_if(pages, [](const DataPage& page) { return page.index >= PmValue::kFirstPageIndex; });
}

}  // namespace

void Walker::salvage() {
  find_strays();
  return_stray_entries();
  // Directories first, so that files stay in them.
  for (const Offset inode : stray_inodes_) adopt_with_ancestors(inode);
  for (const Offset inode : unreached_gates()) adopt_gate(inode);
  for (const Offset inode : stray_inodes_) adopt(inode);
}

void Walker::find_strays() {
  // With nothing cut off, a lost map is no reason to dig up deleted files.
  const bool guesses = !broken_indexes_.empty();
  std::vector<Offset> guessed_inodes;
  std::vector<Offset> guessed_entries;
  for (const std::uint32_t extent : territory_.extents) {
    const bool guesses_here = guesses && has_lost_map(extent);
    if (!uses_extent(extent) && !guesses_here) continue;
    const Offset begin = extent * kExtentBytes;
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      const std::uint64_t word = maps_.word_for(page);
      if (!maps_.is_well_formed(page, word)) {
        if (guesses_here) guess_strays(page, guessed_inodes, guessed_entries);
      } else if (has_slots(kind_of(word))) {
        for_each_slot(page, word, [&](Offset slot) {
          if (claims_.has(Claim::slot(slot, kind_of(word)))) return;
          if (kind_of(word) == PageKind::kInodes) {
            stray_inodes_.push_back(slot);
          } else if (looks_like_entry(pool_, slot)) {
            stray_entries_.push_back(slot);
          }
        });
      }
    }
  }
  // Guesses come last, so that they lose any conflict with what the maps vouch for.
  stray_inodes_.insert(stray_inodes_.end(), guessed_inodes.begin(), guessed_inodes.end());
  stray_entries_.insert(stray_entries_.end(), guessed_entries.begin(), guessed_entries.end());
}

// Without a map, only content tells what a page holds. Some of what this finds had been deleted.
void Walker::guess_strays(Offset page, std::vector<Offset>& inodes,
                          std::vector<Offset>& entries) const {
  if (!pool_.can_hold(page, kPageBytes) || kind_of(claims_.word_for(page)) == PageKind::kData)
    return;
  for (Offset line = page; line < page + kPageBytes; line += kLineBytes) {
    if (read_inode(pool_, line)) {
      inodes.push_back(line);
    } else if (looks_like_entry(pool_, line)) {
      entries.push_back(line);
    }
  }
}

// If the table is damaged as well, that goes for every extent that was never used.
bool Walker::has_lost_map(std::uint64_t extent) const {
  return !maps_.has_header(extent) &&
         (uses_extent(extent) || maps_.owner(extent) == StoredMaps::Owner::kUnknown);
}

bool Walker::may_be_live(Claim claim) const {
  const std::uint64_t extent = claim.offset / kExtentBytes;
  if (!maps_.has_header(extent)) return has_lost_map(extent);
  return maps_.has(claim) &&
         (uses_extent(extent) || maps_.owner(extent) != StoredMaps::Owner::kNobody);
}

// True of a stray inode that is known to be nobody's file.
bool Walker::is_obsolete(Offset inode, const RecoveredInode& found) const {
  const InodeImage& image = found.image;
  if (is_stale_gate(inode, image.twin.attributes)) return true;
  if (maps_.has(Claim::inode(inode)) &&
      maps_.owner(extent_of(inode)) == StoredMaps::Owner::kCoffer) {
    return false;
  }
  // An extent whose owner is in doubt may hold the files of an earlier pool, or of an earlier
  // coffer with this id. The clock can step back and generations come in batches, so both must
  // agree.
  const std::optional<RecoveredInode> root = recover_inode(pool_, root_);
  return image.birth_time < pool_.superblock().created_time ||
         (root && image.birth_time <= root->image.birth_time &&
          image.generation < root->image.generation);
}

// Each entry that returns may lead to more directories, and those may be broken too.
void Walker::return_stray_entries() {
  for (walk_queued_directories(); !stray_entries_.empty(); walk_queued_directories()) {
    if (broken_searched_ < broken_indexes_.size()) {
      Index& index = broken_indexes_[broken_searched_++];
      return_entries(index, take_stray_entries(index.root()));
      continue;
    }
    // After a crash, a sound directory's strays are just names that were removed or never added.
    if (!state_.is_clean() || directories_searched_ == directories_.size() ||
        hashes_spent_ > kSpeculativeHashesMax) {
      return;
    }
    const Directory directory = directories_[directories_searched_];
    Index index{directory.inode, directory.place, directories_searched_++};
    hashes_spent_ += stray_entries_.size();
    const std::vector<Offset> strays = take_stray_entries(index.root());
    if (strays.empty()) continue;
    const IndexParts parts = list_index(pool_, index.root());
    index.entries.assign(parts.entries.begin(), parts.entries.end());
    index.nodes.assign(parts.nodes.begin(), parts.nodes.end());
    return_entries(index, strays);
    if (index.entries.size() != parts.entries.size()) broken_indexes_.push_back(std::move(index));
  }
}

// Those whose keys say that they belong to the index.
std::vector<Offset> Walker::take_stray_entries(Offset root_link) {
  std::vector<Offset> taken;
  if (!searched_.insert(root_link).second) return taken;
  std::erase_if(stray_entries_, [&](Offset entry) {
    const EntryImage image = image_of(pool_, entry);
    if (claims_.has(Claim::entry(entry, image.name.size()))) return true;
    if (image.key != name_key(image.name, pool_.superblock().hash_seed, root_link)) return false;
    taken.push_back(entry);
    return true;
  });
  return taken;
}

void Walker::return_entries(Index& index, const std::vector<Offset>& entries) {
  if (entries.empty()) return;
  std::set<std::uint64_t> keys;
  for (const IndexEntry& entry : index.entries) keys.insert(entry.key);
  // A stale entry may point to an inode that has been reused. So files wait until the returning
  // directories have been walked, and have given their own files their true names.
  for (const bool wants_directories : {true, false}) {
    for (const Offset entry : entries) {
      const EntryImage image = image_of(pool_, entry);
      const Pointer target = recover_link(pool_, target_link_of(entry)).value_or(Pointer());
      if ((target.tag() == S_IFDIR >> 12) != wants_directories || keys.contains(image.key))
        continue;
      if (!index.holds_xattrs()) {
        if (!could_be_named(target, index.inode)) continue;
        report(fault::kStrayEntry, entry, {index.directory, entry});
      }
      const std::size_t kept = index.entries.size();
      visit_entry(index, entry, image);
      if (index.entries.size() != kept) keys.insert(image.key);
    }
    walk_queued_directories();
  }
}

// A stray entry may be left from a crash, so it counts only if the inode is missing a name.
bool Walker::could_be_named(Pointer target, Offset directory) const {
  const Offset inode = target.offset();
  if (!pool_.can_hold(inode, kInodeBytes)) return false;
  const Claim slot = Claim::inode(inode);
  const std::optional<RecoveredInode> found = recover_inode(pool_, inode);
  if (found && found->image.twin.attributes.mode >> 12 != target.tag()) return false;
  if (claims_.has(slot)) {
    const auto names = names_.find(inode);
    return names != names_.end() && names->second.found < names->second.link_count;
  }
  if (!may_be_live(slot) || (found && is_obsolete(inode, *found))) return false;
  // If the inode is destroyed, visit_target() will say which name was lost.
  if (!is_directory(found)) return true;
  const std::optional<Pointer> parent = recover_link(pool_, parent_link_of(inode));
  return !parent || *parent == Pointer(directory);
}

// Starts from the highest ancestor that is cut off too, so that a subtree stays in one piece.
void Walker::adopt_with_ancestors(Offset directory) {
  std::vector<Offset> chain;
  while (pool_.can_hold(directory, kInodeBytes) && !claims_.has(Claim::inode(directory)) &&
         may_be_live(Claim::inode(directory)) && is_directory(recover_inode(pool_, directory)) &&
         climbed_.insert(directory).second) {
    chain.push_back(directory);
    directory = recover_link(pool_, parent_link_of(directory)).value_or(Pointer()).offset();
  }
  for (auto next = chain.rbegin(); next != chain.rend(); ++next) adopt(*next);
}

void Walker::adopt(Offset inode) {
  const Claim slot = Claim::inode(inode);
  if (claims_.has(slot)) return;
  const std::optional<RecoveredInode> found = recover_inode(pool_, inode);
  if (!found) return;
  const PmAttributes& attributes = found->image.twin.attributes;
  const Place place{.entry = inode};
  if (is_obsolete(inode, *found) || !has_sound_target(inode, attributes) || !claim(slot, place))
    return;
  report(fault::kOrphan, inode, place);
  plan_.orphans.push_back(inode);
  visit_inode(inode, *found, place);
  return_stray_entries();
}

void Walker::collect_remnants() {
  for (const std::uint32_t extent : territory_.extents) {
    if (!uses_extent(extent)) continue;
    const bool is_in_doubt =
        claims_.map_of(extent) == nullptr && maps_.owner(extent) != StoredMaps::Owner::kCoffer;
    const Offset begin = extent * kExtentBytes;
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      const std::uint64_t word = maps_.word_for(page);
      if (kind_of(word) != PageKind::kData || claims_.word_for(page) != 0 || detail_of(word) == 0 ||
          !maps_.is_well_formed(page, word)) {
        continue;
      }
      const Offset owner = owner_of(detail_of(word));
      if (is_in_doubt && !bereft_.contains(owner)) continue;
      plan_.remnants[owner].push_back({word % (1ULL << kOwnerIndexBits), page});
    }
  }
  for (auto& [owner, pages] : plan_.remnants) drop_xattr_pages(pages);
  std::erase_if(plan_.remnants, [](const auto& remnant) { return remnant.second.empty(); });
  for (const auto& [owner, pages] : plan_.remnants) {
    for (const DataPage& page : pages) claims_.add(Claim::data(page.offset, owner, page.index));
    const Place place = bereft_.try_emplace(owner, Place{.entry = owner}).first->second;
    report(fault::kRemnant, pages.front().offset, place);
  }
}

}  // namespace pmfuse

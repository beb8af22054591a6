#include "verify/fsck/planning/salvage.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "format/checksum.h"
#include "verify/fsck/checking/content_checker.h"

namespace pmfuse {
namespace {

// A zeroed pointer looks like a null one, so in a clean pool any directory may have lost entries.
// Trying every unreachable entry against every directory is quadratic, so the search stops after
// this many hashes, which take a few seconds.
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

// The maps give the pages of xattr values the highest page indexes. Such pages are file data only
// if the file is so large that it also has the index just below them.
void drop_xattr_pages(std::vector<DataPage>& pages) {
  const auto leads_up_to_them = [](const DataPage& page) {
    return page.index == PmValue::kFirstPageIndex - 1;
  };
  if (std::any_of(pages.begin(), pages.end(), leads_up_to_them)) return;
  std::erase_if(pages, [](const DataPage& page) { return page.index >= PmValue::kFirstPageIndex; });
}

// Of such an extent, only the pages that some inode may lack are kept.
bool may_have_stale_map(const SpaceChecker& space, std::uint32_t extent) {
  return space.claims().map_of(extent) == nullptr &&
         space.maps().owner(extent) != StoredMaps::Owner::kCoffer;
}

class Salvager {
 public:
  Salvager(CheckContext& context, CofferChecker& checker) : context_(context), checker_(checker) {}

  // Returns the orphans.
  std::vector<Offset> run() && {
    find_unreachable();
    restore_entries();
    // Directories come first, so that the files in them keep their names and are no orphans.
    for (const Offset inode : unreachable_inodes_) keep_with_ancestors(inode);
    for (const Offset inode : checker_.unreached_gates()) keep_gate(inode);
    for (const Offset inode : unreachable_inodes_) keep_orphan(inode);
    return std::move(orphans_);
  }

 private:
  void find_unreachable();
  void guess_objects(Offset page, std::vector<Offset>& inodes, std::vector<Offset>& entries) const;
  bool is_obsolete(Offset inode, const RecoveredInode& found) const;
  void restore_entries();
  std::vector<Offset> take_entries_of(Offset root_link);
  void restore_into(CheckedIndex& index, const std::vector<Offset>& entries);
  bool could_be_named(Pointer target, Offset directory) const;
  void keep_with_ancestors(Offset directory);
  void keep_orphan(Offset inode);
  void keep_gate(Offset inode);

  CheckContext& context_;
  CofferChecker& checker_;
  const Pool& pool_ = context_.pool;
  SpaceChecker& space_ = context_.space;
  const StoredMaps& maps_ = space_.maps();
  const ClaimedMaps& claims_ = space_.claims();

  std::vector<Offset> unreachable_entries_;
  std::vector<Offset> unreachable_inodes_;
  std::vector<Offset> orphans_;
  std::set<Offset> seen_ancestors_;
  // The search for the indexes that the unreachable entries belong to.
  std::set<Offset> searched_;  // By root link.
  std::size_t broken_searched_ = 0;
  std::size_t directories_searched_ = 0;
  std::uint64_t hashes_spent_ = 0;
};

void Salvager::find_unreachable() {
  // Guessing also finds deleted files, so it is worth doing only if some index has lost entries.
  const bool guesses = !context_.defects.broken_indexes.empty();
  std::vector<Offset> guessed_inodes;
  std::vector<Offset> guessed_entries;
  for (const std::uint32_t extent : context_.scope.extents) {
    const bool guesses_here = guesses && space_.has_lost_map(extent);
    if (!space_.uses_extent(extent) && !guesses_here) continue;
    const Offset begin = extent * kExtentBytes;
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      const std::uint64_t word = maps_.word_for(page);
      if (!maps_.is_well_formed(page, word)) {
        if (guesses_here) guess_objects(page, guessed_inodes, guessed_entries);
      } else if (has_slots(kind_of(word))) {
        for_each_slot(page, word, [&](Offset slot) {
          if (claims_.has(SpaceClaim::slot(slot, kind_of(word)))) return;
          if (!pool_.medium().probe(slot, slot_bytes(kind_of(word)))) {
            context_.log.report(fault::kUnreadable, slot, Route::unnamed(page));
          } else if (kind_of(word) == PageKind::kInodes) {
            unreachable_inodes_.push_back(slot);
          } else if (looks_like_entry(pool_, slot)) {
            unreachable_entries_.push_back(slot);
          }
        });
      }
    }
  }
  // Guesses come last, so that they lose any conflict with what the maps vouch for.
  unreachable_inodes_.insert(unreachable_inodes_.end(), guessed_inodes.begin(),
                             guessed_inodes.end());
  unreachable_entries_.insert(unreachable_entries_.end(), guessed_entries.begin(),
                              guessed_entries.end());
}

// Without a map, only its content tells what a page holds. Some of the objects found may have been
// deleted.
void Salvager::guess_objects(Offset page, std::vector<Offset>& inodes,
                             std::vector<Offset>& entries) const {
  if (!pool_.can_hold(page, kPageBytes) || holds_data(kind_of(claims_.word_for(page)))) return;
  for (Offset line = page; line < page + kPageBytes; line += kLineBytes) {
    if (read_inode(pool_, line)) {
      inodes.push_back(line);
    } else if (looks_like_entry(pool_, line)) {
      entries.push_back(line);
    }
  }
}

// True of an unreachable inode that is known to be nobody's file.
bool Salvager::is_obsolete(Offset inode, const RecoveredInode& found) const {
  const InodeImage& image = found.image;
  if (checker_.is_stale_gate(inode, image.twin.attributes)) return true;
  if (maps_.has(SpaceClaim::inode(inode)) &&
      maps_.owner(extent_of(inode)) == StoredMaps::Owner::kCoffer) {
    return false;
  }
  // An extent whose owner is in doubt may hold the files of an earlier pool, or of an earlier
  // coffer with this id. Such a file is older than this coffer's root. The clock can step back and
  // generations come in batches, so only birth time and generation together prove that.
  const std::optional<RecoveredInode> root = recover_inode(pool_, context_.scope.root());
  return image.birth_time < pool_.superblock().created_time ||
         (root && image.birth_time <= root->image.birth_time &&
          image.generation < root->image.generation);
}

// A restored entry may lead to more directories, and their indexes may be broken too.
void Salvager::restore_entries() {
  for (checker_.check_queued_directories(); !unreachable_entries_.empty();
       checker_.check_queued_directories()) {
    if (broken_searched_ < context_.defects.broken_indexes.size()) {
      CheckedIndex& index = context_.defects.broken_indexes[broken_searched_++];
      restore_into(index, take_entries_of(index.root()));
      continue;
    }
    // After a crash, the unreachable entries of a sound directory are only names that were being
    // removed or added, so sound directories are searched only in a clean coffer.
    if (!context_.home.is_clean() || directories_searched_ == checker_.directories().size() ||
        hashes_spent_ > kSpeculativeHashesMax) {
      return;
    }
    const std::size_t number = directories_searched_++;
    const CofferChecker::Directory directory = checker_.directories()[number];
    hashes_spent_ += unreachable_entries_.size();
    if (directory.is_gate) continue;
    CheckedIndex index{directory.inode, context_.log.route_to_directory(number), number};
    const std::vector<Offset> taken = take_entries_of(index.root());
    if (taken.empty()) continue;
    const IndexParts parts = list_index(pool_, index.root());
    index.entries.assign(parts.entries.begin(), parts.entries.end());
    index.nodes.assign(parts.nodes.begin(), parts.nodes.end());
    restore_into(index, taken);
    if (index.entries.size() != parts.entries.size())
      context_.defects.broken_indexes.push_back(std::move(index));
  }
}

// Removes and returns the unreachable entries whose keys say that they belong to the index.
std::vector<Offset> Salvager::take_entries_of(Offset root_link) {
  std::vector<Offset> taken;
  if (!searched_.insert(root_link).second) return taken;
  std::erase_if(unreachable_entries_, [&](Offset entry) {
    const EntryImage image = image_of(pool_, entry);
    if (claims_.has(SpaceClaim::entry(entry, image.name.size()))) return true;
    if (image.key != name_key(image.name, pool_.superblock().hash_seed, root_link)) return false;
    taken.push_back(entry);
    return true;
  });
  return taken;
}

void Salvager::restore_into(CheckedIndex& index, const std::vector<Offset>& entries) {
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
        context_.log.report(fault::kUnreachableEntry, entry, index.route_to(entry));
      }
      const std::size_t kept = index.entries.size();
      checker_.indexes().check_entry(index, entry, image);
      if (index.entries.size() != kept) keys.insert(image.key);
    }
    checker_.check_queued_directories();
  }
}

// A crash can leave an unreachable entry too, so an entry is restored only if its inode lacks a
// name.
bool Salvager::could_be_named(Pointer target, Offset directory) const {
  const Offset inode = target.offset();
  if (!pool_.can_hold(inode, kInodeBytes)) return false;
  const SpaceClaim slot = SpaceClaim::inode(inode);
  const std::optional<RecoveredInode> found = recover_inode(pool_, inode);
  if (found && found->image.twin.attributes.mode >> 12 != target.tag()) return false;
  if (claims_.has(slot)) return checker_.is_missing_a_name(inode);
  if (!space_.may_be_live(slot) || (found && is_obsolete(inode, *found))) return false;
  // If the inode is destroyed, the checker will say which name was lost.
  if (!is_directory(found)) return true;
  const std::optional<Pointer> parent = recover_link(pool_, parent_link_of(inode));
  return !parent || *parent == Pointer(directory);
}

// Starts from the highest ancestor that is cut off too, so that a subtree stays in one piece.
void Salvager::keep_with_ancestors(Offset directory) {
  std::vector<Offset> chain;
  while (pool_.can_hold(directory, kInodeBytes) && !claims_.has(SpaceClaim::inode(directory)) &&
         space_.may_be_live(SpaceClaim::inode(directory)) &&
         is_directory(recover_inode(pool_, directory)) &&
         seen_ancestors_.insert(directory).second) {
    chain.push_back(directory);
    directory = recover_link(pool_, parent_link_of(directory)).value_or(Pointer()).offset();
  }
  for (auto next = chain.rbegin(); next != chain.rend(); ++next) keep_orphan(*next);
}

void Salvager::keep_orphan(Offset inode) {
  const SpaceClaim slot = SpaceClaim::inode(inode);
  if (claims_.has(slot)) return;
  const std::optional<RecoveredInode> found = recover_inode(pool_, inode);
  if (!found) return;
  const PmAttributes& attributes = found->image.twin.attributes;
  const Route route = Route::unnamed(inode);
  if (is_obsolete(inode, *found) || is_unusable_symlink(pool_, inode, attributes) ||
      !space_.claim(slot, route))
    return;
  context_.log.report(fault::kOrphan, inode, route);
  orphans_.push_back(inode);
  checker_.check_inode(inode, *found, route);
  restore_entries();
}

// A gate whose inode is destroyed is kept too, since its coffer's header says what the gate was.
void Salvager::keep_gate(Offset inode) {
  if (recover_inode(pool_, inode)) return keep_with_ancestors(inode);
  const Route route = Route::unnamed(inode);
  if (!space_.claim(SpaceClaim::inode(inode), route)) return;
  orphans_.push_back(inode);
  checker_.check_destroyed_directory(inode, route);
  checker_.check_queued_directories();
}

// A file that has fewer pages than it counts may have lost some in the whole extents that it keeps.
// They cannot be told from pages that it has punched, so all are saved that hold anything.
void salvage_parts_of_whole_extents(CheckContext& context, OrphanData& data) {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  const Medium& medium = context.pool.medium();
  std::set<Offset> losers;
  for (const auto& [inode, defects] : context.defects.inodes) {
    if (!defects.page_count) continue;
    const std::optional<RecoveredInode> found = recover_inode(context.pool, inode);
    if (found && found->image.twin.attributes.page_count > *defects.page_count)
      losers.insert(inode);
  }
  if (losers.empty()) return;
  context.space.for_each_unused_whole_page([&](Offset page, FileChunk user) {
    if (!losers.contains(user.inode) || !medium.probe(page, kPageBytes) ||
        std::memcmp(medium.bytes_at(page), kZeros.data(), kPageBytes) == 0) {
      return;
    }
    std::vector<DataPage>& pages = data[user.inode];
    if (pages.empty())
      context.log.report(fault::kOrphanData, page,
                         context.defects.inodes_missing_pages.at(user.inode));
    pages.push_back({.index = user.number * kPagesPerExtent + page / kPageBytes % kPagesPerExtent,
                     .offset = page,
                     .needs_copy = true});
  });
}

// Nothing says whose such an extent was. But a file's extents are mostly neighbours, and in order,
// so each row of them makes one file, which is named after its place.
void salvage_whole_extents(CheckContext& context, OrphanData& data) {
  Offset row = 0;
  Offset next = 0;
  for (const std::uint32_t extent : context.scope.whole_extents) {
    if (context.space.claims().is_whole(extent)) continue;
    const Offset begin = extent * kExtentBytes;
    if (begin != next) {
      row = begin;
      context.log.report(fault::kOrphanData, row, Route::unnamed(row));
    }
    next = begin + kExtentBytes;
    context.space.force_whole(extent, {row, (begin - row) / kExtentBytes});
    for (Offset page = begin; page < next; page += kPageBytes)
      data[row].push_back({(page - row) / kPageBytes, page, kWholeTag});
  }
}

// A count that is higher than the walk's shows that some file has lost the page, but not which file
// or from where. All such pages make one file, in the pool's order, which shares them in its turn.
void salvage_shared_pages(CheckContext& context, OrphanData& data) {
  SpaceChecker& space = context.space;
  std::vector<DataPage> pages;
  for (const std::uint32_t extent : context.scope.extents) {
    if (!space.uses_extent(extent)) continue;
    if (may_have_stale_map(space, extent) && context.defects.inodes_missing_pages.empty()) continue;
    const Offset begin = extent * kExtentBytes;
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      const std::uint64_t word = space.maps().word_for(page);
      if (links_in(word) == 0 || !space.maps().is_well_formed(page, word)) continue;
      const std::uint64_t claimed = space.claims().word_for(page);
      const bool can_be_shared =
          claimed == 0 || (links_in(claimed) != 0 && !space.untagged_links().contains(page));
      if (can_be_shared && links_in(claimed) < links_in(word))
        pages.push_back({pages.size(), page, kSharedTag});
    }
  }
  if (pages.empty()) return;
  const Offset first = pages.front().offset;
  context.log.report(fault::kOrphanData, first, Route::unnamed(first));
  for (const DataPage& page : pages) {
    space.force_claim(SpaceClaim::shared(page.offset));
    data[first].push_back(page);
  }
}

}  // namespace

std::vector<Offset> salvage_names_and_inodes(CheckContext& context, CofferChecker& checker) {
  return Salvager(context, checker).run();
}

OrphanData salvage_data(CheckContext& context) {
  const StoredMaps& maps = context.space.maps();
  const ClaimedMaps& claims = context.space.claims();
  const std::map<Offset, Route>& missing = context.defects.inodes_missing_pages;
  OrphanData data;
  for (const std::uint32_t extent : context.scope.extents) {
    if (!context.space.uses_extent(extent)) continue;
    const bool is_in_doubt = may_have_stale_map(context.space, extent);
    const Offset begin = extent * kExtentBytes;
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      const std::uint64_t word = maps.word_for(page);
      if (kind_of(word) != PageKind::kData || claims.word_for(page) != 0 || detail_of(word) == 0 ||
          !maps.is_well_formed(page, word)) {
        continue;
      }
      const Offset owner = owner_of(detail_of(word));
      if (is_in_doubt && !missing.contains(owner)) continue;
      data[owner].push_back({word % (1ULL << kOwnerIndexBits), page});
    }
  }
  for (auto& [owner, pages] : data) drop_xattr_pages(pages);
  std::erase_if(data, [](const auto& of_owner) { return of_owner.second.empty(); });
  for (const auto& [owner, pages] : data) {
    for (const DataPage& page : pages)
      context.space.force_claim(SpaceClaim::data(page.offset, owner, page.index));
    const auto known = missing.find(owner);
    context.log.report(fault::kOrphanData, pages.front().offset,
                       known != missing.end() ? known->second : Route::unnamed(owner));
  }
  salvage_shared_pages(context, data);
  salvage_parts_of_whole_extents(context, data);
  salvage_whole_extents(context, data);
  return data;
}

}  // namespace pmfuse

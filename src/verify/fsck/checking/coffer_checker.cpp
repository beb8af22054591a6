#include "verify/fsck/checking/coffer_checker.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/fs/flags.h"
#include "verify/fsck/checking/content_checker.h"

namespace pmfuse {
namespace {

constexpr unsigned kDirectoryTag = S_IFDIR >> 12;
constexpr std::uint8_t kKnownInodeFlags = PmAttributes::kInlineData | PmAttributes::kMountPoint |
                                          PmAttributes::kTemperature | PmAttributes::kHinted;
constexpr unsigned kSnapshotFlags = PmAttributes::kSnapshot | PmAttributes::kSnapshotRoot;

// chattr reaches only files and directories, so nobody could free anything else of a protection.
unsigned legal_feature_flags(const PmSuperblock& superblock, const PmAttributes& attributes) {
  const bool can_be_mapped = superblock.has(Feature::kProvisional) && S_ISREG(attributes.mode) &&
                             (attributes.flags & PmAttributes::kInlineData) == 0;
  const bool can_be_checked =
      superblock.has(Feature::kChecksums) && (S_ISREG(attributes.mode) || S_ISLNK(attributes.mode));
  const unsigned others = (superblock.has(Feature::kClones) ? kSnapshotFlags : 0) |
                          (can_be_mapped ? PmAttributes::kMapped : 0) |
                          (can_be_checked ? PmAttributes::kChecked : 0);
  if (!superblock.has(Feature::kChattr)) return others;
  const bool can_be_set = S_ISREG(attributes.mode) || S_ISDIR(attributes.mode);
  return others | (can_be_set ? PmAttributes::kChattrFlags : kInheritedFlags);
}

const Fault& fault_for(RecoveredInode::Source source) {
  if (source == RecoveredInode::Source::kCorrected) return fault::kInodeByte;
  return source == RecoveredInode::Source::kOtherTwin ? fault::kTwin : fault::kAttributes;
}

}  // namespace

CofferChecker::CofferChecker(CheckContext& context, const ChildCoffers& children,
                             ProgressCounter& progress)
    : context_(context),
      children_(children),
      progress_(progress),
      indexes_(context, [this](Route route, Pointer to) { return check_target(route, to); }),
      root_(context.scope.root()),
      generation_limit_(read_generation_limit(context.pool)) {}

void CofferChecker::check_reachable() {
  check_root();
  check_queued_directories();
  const auto is_loss = [](const Finding& error) { return error.kind > FindingKind::kCoffer; };
  has_losses_ = std::ranges::any_of(context_.log.errors(), is_loss) ||
                !context_.defects.broken_indexes.empty() ||
                !context_.defects.inodes_missing_pages.empty() || link_counts_differ() ||
                !unreached_gates().empty();
  if (has_losses_) context_.space.include_doubtful_extents();
}

bool CofferChecker::may_have_cut_off_files() const {
  return has_losses_ || !context_.log.errors().empty() ||
         (context_.home.is_clean() && context_.space.unclaimed_bytes() != 0);
}

void CofferChecker::check_queued_directories() {
  while (directories_checked_ < directories_.size()) {
    const std::size_t number = directories_checked_++;
    const Directory directory = directories_[number];
    const Route route = context_.log.route_to_directory(number);
    if (directory.is_gate) {
      check_gate_is_empty(directory, route);
    } else {
      indexes_.check({directory.inode, route, number, /*is_broken=*/directory.is_destroyed});
    }
  }
}

// A broken index is built anew from its entries, so its old nodes are not kept either.
void CofferChecker::release_rejected_space() {
  for (const CheckedIndex& index : context_.defects.broken_indexes) {
    for (const Offset node : index.nodes) context_.space.reject(SpaceClaim::node(node));
  }
  context_.space.release_rejected();
}

// Inodes.

void CofferChecker::check_root() {
  const Route route = Route::unnamed(root_);
  if (!context_.space.claim(SpaceClaim::inode(root_), route)) {
    // The format fixes where the root is, so the root has its slot whatever the map says.
    context_.space.force_claim(SpaceClaim::inode(root_));
    context_.log.report(fault::kNotInMap, map_word_at(root_), route);
  }
  const std::optional<RecoveredInode> found = recover_inode(context_.pool, root_);
  if (found && S_ISDIR(found->image.twin.attributes.mode)) {
    check_inode(root_, *found, route);
  } else {
    check_destroyed_directory(root_, route);
  }
}

// Returns false if the name cannot stay.
bool CofferChecker::check_target(Route route, Pointer target) {
  const Pool& pool = context_.pool;
  SpaceChecker& space = context_.space;
  const Offset inode = target.offset();
  const auto refuse_name = [&](const Fault& fault, Offset offset) {
    context_.log.report(fault, offset, route);
    return false;
  };
  if (!pool.can_hold(inode, kInodeBytes)) {
    return refuse_name(fault::kTarget, target_link_of(route.entry));
  }
  if (inode == root_) return refuse_name(fault::kSecondName, route.entry);
  const SpaceClaim slot = SpaceClaim::inode(inode);
  std::optional<RecoveredInode> found = recover_inode(pool, inode);
  if (!found && target.tag() != kDirectoryTag && space.may_be_live(slot))
    found = guess_inode(pool, inode, static_cast<std::uint16_t>(target.tag() << 12));
  if (!found) {
    // A destroyed file is lost. A destroyed directory is not: the key of an entry depends on the
    // entry's directory, so salvage can find all the entries again.
    if (target.tag() != kDirectoryTag || !space.may_be_live(slot) || space.claims().has(slot) ||
        !space.claim(slot, route)) {
      context_.defects.inodes_missing_pages.try_emplace(inode, route);
      return refuse_name(fault::kNoFile, inode);
    }
    check_destroyed_directory(inode, route);
    return true;
  }

  const PmAttributes& attributes = found->image.twin.attributes;
  const auto suits_its_flags = [&] {
    return is_in_snapshot(attributes.feature_flags) == leads_into_snapshot(route);
  };
  if (S_ISDIR(attributes.mode)) {
    const auto is_its_parent = [&] {
      return recover_link(pool, parent_link_of(inode)) ==
             Pointer(directories_[route.directory].inode);
    };
    if (!space.claim(slot, route, is_its_parent))
      return refuse_name(fault::kSecondName, route.entry);
    check_inode(inode, *found, route);
  } else if (space.claims().has(slot)) {
    if (stays_in_snapshot(inode, attributes) != leads_into_snapshot(route)) {
      // This claim fails, but has the next walk refuse the first name if that was the wrong one.
      space.claim(slot, route, suits_its_flags);
      return refuse_name(fault::kSnapshotName, route.entry);
    }
    ++name_counts_.try_emplace(inode, NameCount{route, 1, 1}).first->second.found;
  } else {
    if (is_unusable_symlink(pool, inode, attributes)) return refuse_name(fault::kSymlink, inode);
    if (!space.claim(slot, route, suits_its_flags)) {
      const bool is_on_wrong_side = space.is_contested(inode) && !suits_its_flags();
      return refuse_name(is_on_wrong_side ? fault::kSnapshotName : fault::kInodeOverlap, inode);
    }
    check_inode(inode, *found, route);
  }
  if (const Pointer right(inode, attributes.mode >> 12); target != right) {
    context_.log.report(fault::kTypeTag, route.entry, route);
    context_.defects.wrong_links.emplace_back(target_link_of(route.entry), right);
  }
  return true;
}

void CofferChecker::check_inode(Offset inode, const RecoveredInode& found, Route route) {
  const PmAttributes& attributes = found.image.twin.attributes;
  if (found.source != RecoveredInode::Source::kIntact) {
    context_.log.report(fault_for(found.source), inode, route);
    context_.defects.inodes[inode].recovered = found;
  }
  const bool is_gate = check_flags(inode, attributes, route);
  const unsigned snapshot_flags = check_snapshot_flags(inode, attributes, route);
  if (generation_limit_ && found.image.generation >= *generation_limit_) {
    context_.log.report(fault::kGeneration, inode, route);
  }
  contents_.generation_max = std::max(contents_.generation_max, found.image.generation);

  std::uint64_t page_count = 0;
  if (S_ISDIR(attributes.mode)) {
    queue_directory(inode, route, attributes.link_count, is_gate);
    directories_.back().is_in_snapshot = snapshot_flags != 0;
    directories_.back().leaves_snapshot =
        snapshot_flags == 0 && is_in_snapshot(attributes.feature_flags);
  } else {
    ++contents_.files;
    if (attributes.link_count != 1) name_counts_[inode] = {route, attributes.link_count, 1};
    page_count = check_content(context_, inode, attributes, route);
  }
  if (page_count != attributes.page_count) {
    // If the file has just had a finding, such as a bad pointer, that finding explains the count.
    if (!context_.log.was_last_reported(route))
      context_.log.report(fault::kPageCount, inode, route);
    context_.defects.inodes[inode].page_count = page_count;
    context_.defects.inodes_missing_pages[inode] = route;
  }
  indexes_.check({inode, route, Route::kNoDirectory});
  progress_.count_inode();
}

// Returns true if the inode is a valid gate.
bool CofferChecker::check_flags(Offset inode, const PmAttributes& attributes, Route route) {
  const bool may_be_gate = S_ISDIR(attributes.mode) && inode != root_;
  const unsigned legal =
      may_be_gate ? kKnownInodeFlags : kKnownInodeFlags & ~PmAttributes::kMountPoint;
  const auto illegal = static_cast<std::uint8_t>(attributes.flags & ~legal);
  const unsigned illegal_feature_flags =
      attributes.feature_flags & ~legal_feature_flags(context_.pool.superblock(), attributes);
  if (illegal != 0 || illegal_feature_flags != 0) {
    context_.log.report(fault::kFlags, inode, route);
    context_.defects.inodes[inode].illegal_flags = illegal;
    context_.defects.inodes[inode].illegal_feature_flags = illegal_feature_flags;
  }
  if (!may_be_gate || !is_gate(attributes)) return false;
  if (accept_gate(inode, attributes.device, route)) return true;
  context_.log.report(fault::kFalseGate, inode, route);
  context_.defects.inodes[inode].is_false_gate = true;
  return false;
}

void CofferChecker::check_destroyed_directory(Offset inode, Route route) {
  // If the inode was a gate, the header of its coffer still points to it.
  const auto gate = children_.gates.find(inode);
  const bool is_gate =
      inode != root_ && gate != children_.gates.end() && accept_gate(inode, gate->second, route);
  const Fault& if_readable = is_gate ? fault::kGateInode : fault::kNoDirectory;
  const bool is_lost = context_.pool.medium().is_lost(inode, kInodeBytes);
  context_.log.report(is_lost ? fault::kUnreadable : if_readable, inode, route);
  context_.defects.destroyed_directories[inode] = is_gate ? gate->second : kNoCoffer;
  queue_directory(inode, route, 0, is_gate);
  directories_.back().is_destroyed = true;
  directories_.back().is_in_snapshot = !is_gate && leads_into_snapshot(route);
  indexes_.check({inode, route, Route::kNoDirectory, /*is_broken=*/true});
}

// Also checks the directory's parent link.
void CofferChecker::queue_directory(Offset inode, Route route, std::uint32_t link_count,
                                    bool is_gate) {
  if (!is_gate) ++contents_.directories;
  directories_.push_back({.inode = inode, .link_count = link_count, .is_gate = is_gate});
  context_.log.add_directory(route);
  Pointer parent(root_);
  if (route.has_name()) {
    parent = Pointer(directories_[route.directory].inode);
    ++directories_[route.directory].subdirectories;
  } else if (inode != root_) {
    return;  // An orphan has no parent yet. The check that follows its adoption sets the link.
  }
  if (check_link(context_, parent_link_of(inode), route) == parent) return;
  if (!context_.defects.destroyed_directories.contains(inode)) {
    context_.log.report(fault::kParent, parent_link_of(inode), route);
  }
  context_.defects.wrong_links.emplace_back(parent_link_of(inode), parent);
}

// Snapshots. One is deleted only as a whole, from its top, so whatever has kSnapshot with no top
// above it could never be deleted. That becomes an ordinary tree. So does a top that has no name,
// since it may be half made or half deleted.

bool CofferChecker::leads_into_snapshot(Route route) const {
  return route.has_name() && directories_[route.directory].is_in_snapshot;
}

// Returns the flags that the inode should have.
unsigned CofferChecker::check_snapshot_flags(Offset inode, const PmAttributes& attributes,
                                             Route route) {
  if (!context_.pool.superblock().has(Feature::kClones)) return 0;
  const unsigned stored = attributes.feature_flags & kSnapshotFlags;
  unsigned right = 0;
  if (route.has_name() && !is_gate(attributes)) {
    if (S_ISDIR(attributes.mode) && stored == kSnapshotFlags) right = kSnapshotFlags;
    if (leads_into_snapshot(route)) right = PmAttributes::kSnapshot;
  }
  if (stored == right) return right;
  if (!route.has_name() || !directories_[route.directory].leaves_snapshot)
    context_.log.report(right == 0 ? fault::kNoSnapshot : fault::kSnapshotFlags, inode, route);
  context_.defects.inodes[inode].illegal_feature_flags |= stored & ~right;
  context_.defects.inodes[inode].missing_feature_flags = right & ~stored;
  return right;
}

// For a file that has been checked.
bool CofferChecker::stays_in_snapshot(Offset file, const PmAttributes& attributes) const {
  unsigned flags = attributes.feature_flags;
  if (const auto found = context_.defects.inodes.find(file); found != context_.defects.inodes.end())
    flags = (flags & ~found->second.illegal_feature_flags) | found->second.missing_feature_flags;
  return is_in_snapshot(flags);
}

// Link counts.

bool CofferChecker::is_missing_a_name(Offset inode) const {
  const auto names = name_counts_.find(inode);
  return names != name_counts_.end() && names->second.found < names->second.link_count;
}

bool CofferChecker::link_counts_differ() const {
  return std::ranges::any_of(
             name_counts_,
             [](const auto& file) { return file.second.found != file.second.link_count; }) ||
         std::ranges::any_of(directories_, [](const Directory& directory) {
           return directory.link_count != 2 + directory.subdirectories;
         });
}

void CofferChecker::check_link_counts() {
  const auto report = [&](Offset inode, Route route, std::uint32_t count) {
    context_.log.report(fault::kLinkCount, inode, route);
    context_.defects.inodes[inode].link_count = count;
  };
  for (std::size_t number = 0; number < directories_.size(); ++number) {
    const Directory& directory = directories_[number];
    // A destroyed directory has no count yet. The check that follows its repair sets the count.
    if (directory.is_destroyed || directory.link_count == 2 + directory.subdirectories) continue;
    report(directory.inode, context_.log.route_to_directory(number), 2 + directory.subdirectories);
  }
  for (const auto& [inode, names] : name_counts_) {
    if (names.found != names.link_count) report(inode, names.first, names.found);
  }
}

// Gates. A gate and the header of its coffer point to each other, so either can be restored from
// the other. The walk only lists a gate; the coffer behind the gate gets a check of its own.

bool CofferChecker::has_gate_to(CofferId child) const {
  return std::ranges::count(contents_.gates, child, &FoundGate::child) != 0;
}

// Returns false if the inode cannot be the gate of that coffer.
bool CofferChecker::accept_gate(Offset inode, CofferId child, Route route) {
  if (child == context_.scope.id || child == context_.pool.root_coffer() || has_gate_to(child) ||
      children_.match_gate(inode, child) == GateMatch::kDenied) {
    return false;
  }
  contents_.gates.push_back({inode, child, context_.log.path_of(route)});
  return true;
}

// A lookup passes through a gate into its coffer, so entries in the gate itself would be hidden for
// good. The walk leaves them unclaimed, and salvage then finds their inodes as orphans.
void CofferChecker::check_gate_is_empty(const Directory& gate, Route route) {
  const Offset link = root_link_of(gate.inode);
  if (!gate.is_destroyed) {
    if (check_link(context_, link, route) == Pointer()) return;
    context_.log.report(fault::kGateEntries, link, route);
  }
  context_.defects.wrong_links.emplace_back(link, Pointer());
}

// A crash can leak the gate of a deleted coffer, and a new coffer may since have taken the same id.
bool CofferChecker::is_stale_gate(Offset inode, const PmAttributes& attributes) const {
  return is_gate(attributes) &&
         children_.match_gate(inode, attributes.device) != GateMatch::kConfirmed;
}

// A gate's name and the header's link to the gate change in one intent, so no crash leaves a header
// that points to a gate without a name. Such a gate is a sure sign of damage.
std::vector<Offset> CofferChecker::unreached_gates() const {
  const Pool& pool = context_.pool;
  std::vector<Offset> gates;
  for (const auto& [inode, child] : children_.gates) {
    if (has_gate_to(child) || !pool.can_hold(inode, kInodeBytes)) continue;
    const SpaceClaim slot = SpaceClaim::inode(inode);
    const bool is_destroyed = !recover_inode(pool, inode) && context_.space.may_be_live(slot);
    if (!context_.space.claims().has(slot) && (is_destroyed || is_gate_to(pool, inode, child))) {
      gates.push_back(inode);
    }
  }
  return gates;
}

void CofferChecker::check_mode() {
  if (context_.home.mode != CofferMode::kDirect || contents_.gates.empty()) return;
  context_.log.report(fault::kDirectParent, mode_at(context_.scope.id), {});
  context_.defects.is_direct_with_children = true;
}

}  // namespace pmfuse

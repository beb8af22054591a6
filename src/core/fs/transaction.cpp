#include "core/fs/transaction.h"

#include <absl/cleanup/cleanup.h>

#include "base/check.h"
#include "core/fs/checksums.h"

namespace pmfuse {
namespace {

// Below this, ordinary stores are quicker for the caller, who can leave the flush to the persister.
constexpr std::uint64_t kStreamBytesMin = 256;

// How far the pieces of a large free may get ahead of the persister.
constexpr unsigned kPendingPiecesMax = 64;

// Takes from the record what it frees, if that is too much for one round. Inodes stay in the
// record: an inode must stay cached for as long as the map shows it, and only its own record does
// that.
std::vector<Allocation> take_large_frees(Record& record, const Medium& medium) {
  std::vector<Allocation> taken;
  if (count_frees(record) <= frees_max(medium)) return taken;
  const auto is_inode = [](const Allocation& object) { return object.kind == PageKind::kInodes; };
  decltype(record.delta.freed) inodes;
  taken.reserve(record.delta.freed.size());
  std::ranges::partition_copy(record.delta.freed, std::back_inserter(inodes),
                              std::back_inserter(taken), is_inode);
  record.delta.freed.swap(inodes);
  return taken;
}

bool is_any_lost(const Medium& medium, std::span<const Copy> copies) {
  return std::ranges::any_of(
      copies, [&](const Copy& copy) { return medium.is_lost(copy.offset, copy.bytes); });
}

// For copies that may have found a page bad. The operation then starts again as if space had run
// out, and this time knows of the page: it takes another, or fails before it has stored anything.
void start_again_if_lost(const Medium& medium, std::span<const Copy> copies) {
  if (!is_any_lost(medium, copies)) [[likely]]
    return;
  // Bad pages come in runs, and an operation has only so many tries.
  for (const Copy& copy : copies)
    std::ignore = medium.probe(extent_of(copy.offset) * kExtentBytes, kExtentBytes);
  throw OutOfSpace{};
}

}  // namespace

InodeUpdate& Transaction::update_of(CachedInode& inode, Change change) {
  for (std::size_t i = 0; i < record_.inodes.size(); ++i) {
    if (inodes_[i] == &inode) return record_.inodes[i];
  }
  PMFUSE_CHECK(inode.is_write_locked || !inode.is_live.load(std::memory_order_relaxed));
  PMFUSE_CHECK(record_.inodes.size() < Record::kInodesMax);
  if (!call.coordination.is_single_process && !call.coordination.may_change(inode, change))
    throw CallAborted{kCachedElsewhere};
  fs_.ranges.revoke(inode);
  inodes_[record_.inodes.size()] = &inode;
  return record_.inodes.emplace_back(
      InodeUpdate{inode.offset, InodeChange::kNone, false, inode.state});
}

InodeState& Transaction::edit_changed(CachedInode& inode) {
  InodeState& state = edit(inode);
  state.attributes.change_time = now();
  return state;
}

InodeState& Transaction::edit_modified(CachedInode& inode) {
  InodeState& state = update_of(inode, Change::kContent).state;
  state.attributes.modify_time = state.attributes.change_time = now();
  return state;
}

Pin Transaction::new_inode(std::uint16_t mode) {
  const std::uint64_t time = now();
  Pin inode(call, fs_.inodes.insert(draft_.new_slot(PageKind::kInodes)));
  inode->generation = call.coordination.start_inode(inode->offset);
  inode->birth_time = time;
  inode->type = mode & S_IFMT;
  initialise_inode(draft_, inode->offset, inode->generation, time);
  InodeUpdate& update = update_of(*inode);
  update.change = InodeChange::kNew;
  update.state.attributes = {
      .mode = mode, .access_time = time, .modify_time = time, .change_time = time};
  return inode;
}

void Transaction::join_directory_renames() {
  PMFUSE_CHECK(fs_.rename_lock.is_write_locked);
  is_directory_rename_ = true;
}

void Transaction::void_paths_through(const CachedInode& directory) {
  // Paths know a mount point by the root directory that stands in its place.
  const Offset inode =
      directory.is_mount_point() ? root_inode_at(directory.attributes().device) : directory.offset;
  fs_.directory_changes.report(fs_.pool.ino_of(inode));
}

void Transaction::publish() {
  // A transaction has content for one inode, which is the last that it edits.
  bool is_urgent = false;
  if (!record_.inodes.empty() && record_.inodes.back().state.attributes.is_checked()) {
    is_urgent = update_sums(call, draft_, *inodes_[record_.inodes.size() - 1],
                            record_.inodes.back().state.attributes);
  }
  if (!draft_.fills().empty() || !draft_.overwrites().empty()) copy_data();

  // The one transaction that touches no inode is reclaim's own, which frees only what is dead.
  if (!record_.inodes.empty() && fs_.marks.is_active()) report_to_reclaim();
  const std::vector<Allocation> large_frees = take_large_frees(record_, fs_.pool.medium());
  // Until the last piece has a record, a drain does not cover all that this frees.
  if (!large_frees.empty()) fs_.begin_destruction();
  const absl::Cleanup end_destruction = [&] {
    if (!large_frees.empty()) fs_.end_destruction();
  };

  // The latest view changes here. That must come before the record is queued, since from then on
  // the persister may free the objects that hold these links.
  draft_.publish();
  CachedInode* shrunk = nullptr;
  for (std::size_t i = 0; i < record_.inodes.size(); ++i) {
    CachedInode& inode = *inodes_[i];
    InodeUpdate& update = record_.inodes[i];
    const std::uint64_t size = update.state.attributes.size_bytes;
    if (size < inode.attributes().size_bytes) shrunk = &inode;
    if (size > inode.attributes().size_bytes) inode.shrink_record = {};
    // See mapped.h.
    is_urgent |= inode.attributes().is_mapped() && size != inode.attributes().size_bytes;
    update.change = std::max(update.change, change_between(inode.state, update.state));
    inode.state = update.state;
    call.coordination.announce(inode, update);
  }

  const RecordId id = fs_.is_sync() ? hand_to_persister(record_, {}) : queue_record();
  if (shrunk != nullptr) shrunk->shrink_record = id;
  if (is_urgent && id && !fs_.persister.persist(id)) throw Damage(kMediumFailed);
  if (!large_frees.empty()) free_in_pieces(large_frees, id);
}

void Transaction::report_to_reclaim() {
  for (const NewObject& object : record_.delta.allocated) fs_.marks.mark(object.allocation);
  for (const Allocation& object : record_.delta.freed) fs_.marks.report_freed(object);
  // An inode that was loaded before marking began may be moving into a new directory. That
  // directory is marked already and so is never walked, and the inode would be missed.
  for (const InodeUpdate& update : record_.inodes) fs_.marks.report_inode(update.inode);
}

void Transaction::copy_data() {
  Medium& medium = fs_.pool.medium();
  const Offset owner = record_.inodes.back().inode;
  for (const Copies* copies : {&draft_.fills(), &draft_.overwrites()}) {
    for (const Copy& copy : *copies) fs_.pool.check_content(owner, copy.offset, copy.bytes);
  }
  bool needs_fence = false;
  for (const Copy& copy : draft_.fills()) {
    if (may_stream_ && copy.bytes >= kStreamBytesMin && !medium.is_paged()) {
      medium.stream(FlushSite::kStreamedData, copy.offset, copy.from, copy.bytes);
      needs_fence = true;
    } else {
      draft_.copy_data_cached(copy);
    }
  }
  start_again_if_lost(medium, draft_.fills());
  if (medium.is_paged()) {
    for (const Copy& copy : draft_.overwrites()) draft_.copy_data_cached(copy);
  } else if (!draft_.overwrites().empty()) {
    needs_fence &= !overwrite_durably(call, draft_.overwrites());
  }
  start_again_if_lost(medium, draft_.overwrites());
  // A fence covers only its own thread. In sync mode the round's first fence is on this one.
  if (needs_fence && !fs_.is_sync() && !medium.fence(FenceSite::kStreamedData))
    throw Damage(kMediumFailed);
  if (medium.has_failed()) throw Damage(kMediumFailed);
}

// In sync mode the record is durable on return, and the id is null.
RecordId Transaction::hand_to_persister(Record& record, const Predecessors& predecessors) {
  Persister& persister = fs_.persister;
  if (!fs_.is_sync()) {
    if (const Result<RecordId> id = persister.submit(record, predecessors)) return *id;
  } else if (persister.persist_inline(call.coordination, record)) {
    return {};
  }
  throw Damage(kMediumFailed);
}

RecordId Transaction::queue_record() {
  const std::span<CachedInode*> inodes(inodes_.data(), record_.inodes.size());
  Predecessors predecessors;
  const auto follow = [&](RecordId id) {
    if (id) predecessors.push_back(id);
  };
  for (const CachedInode* inode : inodes) follow(inode->last_record);
  if (is_directory_rename_) follow(fs_.last_directory_rename);

  const RecordId id = hand_to_persister(record_, predecessors);
  for (CachedInode* inode : inodes) inode->last_record = id;
  if (is_directory_rename_) fs_.last_directory_rename = id;
  return id;
}

// Each piece is a record that only frees. It follows the record that made the objects unreachable,
// and no record follows it, so no fsync waits for it. A crash leaks the pieces that are pending.
void Transaction::free_in_pieces(std::span<const Allocation> objects, RecordId unlinked_by) {
  const std::uint64_t most = frees_max(fs_.pool.medium());
  for (unsigned pieces = 1; !objects.empty(); ++pieces) {
    Record piece;
    for (std::uint64_t count = 0; !objects.empty() && count + objects.front().count <= most;) {
      piece.delta.freed.push_back(objects.front());
      count += objects.front().count;
      objects = objects.subspan(1);
    }
    hand_to_persister(piece, {unlinked_by});
    // Wait now and then, so that the pieces do not fill the backlog and hold up others' records.
    if (pieces % kPendingPiecesMax == 0 && !fs_.persister.await_drain())
      throw Damage(kMediumFailed);
  }
}

Result<> Tries::wait_for_space(Call& call) {
  constexpr int kTriesMax = 64;  // Other threads may take each extent that this one has freed.
  FileSystem& fs = call.fs;
  if (was_last_) return call.fail_with(fs.host.balance().is_at_quota() ? EDQUOT : ENOSPC);
  if (count_ > 2) was_last_ = !fs.host.make_room() || count_ == kTriesMax;
  fs.await_destructions();
  return fs.persister.await_drain();
}

// Were these bytes left in the caches, a killed process could leave them visible to its successor,
// whose fsync would know nothing of them. The note in the intent slot covers a kill in the middle.
bool overwrite_durably(Call& call, std::span<const Copy> copies) {
  Medium& medium = call.fs.pool.medium();
  absl::InlinedVector<PmCommitWord, 4> ranges;
  if (is_any_lost(medium, copies)) return false;
  for (const Copy& copy : copies) ranges.push_back({copy.offset, copy.bytes});
  Intent intent = call.coordination.take_intent_slot();
  intent.note(ranges);
  for (const Copy& copy : copies)
    medium.stream(FlushSite::kOverwrite, copy.offset, copy.from, copy.bytes);
  if (!medium.fence(FenceSite::kOverwrite)) throw Damage(kMediumFailed);
  return !is_any_lost(medium, copies);
}

}  // namespace pmfuse

#include "engine/change.h"

#include "base/check.h"
#include "engine/coffers.h"

namespace pmfuse {
namespace {

// Below this, ordinary stores are quicker for the caller, who can leave the flush to the persister.
constexpr std::uint64_t kStreamBytesMin = 256;

}  // namespace

InodeUpdate& Change::update_of(Node& node) {
  for (std::size_t i = 0; i < record_.inodes.size(); ++i) {
    if (nodes_[i] == &node) return record_.inodes[i];
  }
  PMFUSE_CHECK(record_.inodes.size() < Record::kInodesMax);
  coffer_.ranges.revoke(node);
  nodes_[record_.inodes.size()] = &node;
  return record_.inodes.emplace_back(
      InodeUpdate{node.offset, InodeChange::kNone, false, node.state});
}

InodeState& Change::edit_changed(Node& node) {
  InodeState& state = edit(node);
  state.attributes.change_time = now_;
  return state;
}

InodeState& Change::edit_modified(Node& node) {
  InodeState& state = edit_changed(node);
  state.attributes.modify_time = now_;
  return state;
}

Pin Change::new_inode(std::uint16_t mode) {
  Pin node(coffer_, coffer_.nodes.insert(draft_.new_slot(PageKind::kInodes)));
  if (coffer_.sharing) {
    InodeEntry& entry = coffer_.sharing->entry(node->offset);
    entry.set_gone();
    entry.cached_opens.store(0, std::memory_order_relaxed);
  }
  node->generation = coffer_.take_generation();
  node->birth_time = now_;
  node->type = mode & S_IFMT;
  initialise_inode(draft_, node->offset, node->generation, now_);
  InodeUpdate& update = update_of(*node);
  update.change = InodeChange::kNew;
  update.state.attributes = {
      .mode = mode, .access_time = now_, .modify_time = now_, .change_time = now_};
  return node;
}

void Change::void_paths_through(const Node& directory) {
  // Paths know a gate by the root behind it.
  const Offset inode =
      directory.is_gate() ? root_inode_at(directory.attributes().device) : directory.offset;
  coffer_.coffers.changes_in(coffer_).report(coffer_.ino_of(inode));
  voids_paths_ = true;
}

void Change::commit() {
  if (!draft_.fills().empty() || !draft_.overwrites().empty()) copy_data();

  // The one change that touches no inode is reclaim's own, and what that frees is not alive.
  if (!record_.inodes.empty() && coffer_.census.is_active()) report_to_census();

  // Commit point of the latest view. It comes before the record is queued, since from then on the
  // persister may free the objects that hold these links.
  draft_.publish();
  for (std::size_t i = 0; i < record_.inodes.size(); ++i) {
    InodeUpdate& update = record_.inodes[i];
    update.change = std::max(update.change, change_between(nodes_[i]->state, update.state));
    nodes_[i]->state = update.state;
    if (coffer_.sharing) tell_other_processes(*nodes_[i], update);
  }

  if (!coffer_.is_sync()) {
    queue_record();
  } else if (!coffer_.persister.persist_inline(record_)) {
    throw Damage(kMediumFailed);
  }
  if (voids_paths_ && !coffer_.sharing) coffer_.coffers.note_changed_approach();
}

void Change::report_to_census() {
  for (const NewObject& object : record_.delta.allocated) coffer_.census.mark(object.allocation);
  for (const Allocation& object : record_.delta.freed) coffer_.census.report_freed(object);
  // One that was loaded before the census began may be moving into a new directory, which is marked
  // and so never walked.
  for (const InodeUpdate& update : record_.inodes) coffer_.census.report_inode(update.inode);
}

// Before the durable view changes, so that a kill at any point leaves them warned.
void Change::tell_other_processes(Node& node, InodeUpdate& update) {
  if (update.change == InodeChange::kNone) return;
  InodeEntry& entry = coffer_.sharing->entry(node.offset);
  const std::uint32_t version = entry.version.load(std::memory_order_relaxed) + 1;
  entry.version.store(version, std::memory_order_release);
  node.version.store(version, std::memory_order_relaxed);
  const bool is_new = update.change == InodeChange::kNew;
  update.is_shared_orphan = node.attributes().link_count == 0 && (is_new || node.is_live);
  if (update.is_shared_orphan && !is_new) entry.suspect_orphan(true);
}

void Change::copy_data() {
  Medium& medium = coffer_.pool.medium();
  bool needs_fence = false;
  for (const Copy& copy : draft_.fills()) {
    if (may_stream_ && copy.bytes >= kStreamBytesMin && !medium.is_paged()) {
      medium.stream(FlushSite::kStreamedData, copy.offset, copy.from, copy.bytes);
      needs_fence = true;
    } else {
      draft_.copy_cached(copy);
    }
  }
  if (medium.is_paged()) {
    for (const Copy& copy : draft_.overwrites()) draft_.copy_cached(copy);
  } else if (!draft_.overwrites().empty()) {
    overwrite_durably(coffer_, draft_.overwrites());
    needs_fence = false;
  }
  // A fence covers only its own thread. In sync mode the round's first fence is on this one.
  if (needs_fence && !coffer_.is_sync() && !medium.fence(FenceSite::kStreamedData))
    throw Damage(kMediumFailed);
  if (medium.has_failed()) throw Damage(kMediumFailed);
}

void Change::queue_record() {
  const std::span<Node*> nodes(nodes_.data(), record_.inodes.size());
  Predecessors predecessors;
  const auto follow = [&](Ticket ticket) {
    if (ticket) predecessors.push_back(ticket);
  };
  for (const Node* node : nodes) follow(node->last_record);
  if (is_directory_rename_) follow(coffer_.last_directory_rename);

  const Result<Ticket> ticket = coffer_.persister.submit(record_, predecessors);
  if (!ticket) throw Damage(kMediumFailed);
  for (Node* node : nodes) node->last_record = *ticket;
  if (is_directory_rename_) coffer_.last_directory_rename = *ticket;
}

// Were these bytes left in the caches, a killed process could leave them visible to its successor,
// whose fsync would know nothing of them. The note covers a kill in the middle.
void overwrite_durably(Coffer& coffer, std::span<const Copy> copies) {
  Medium& medium = coffer.pool.medium();
  absl::InlinedVector<PmCommitWord, 4> ranges;
  for (const Copy& copy : copies) {
    coffer.pool.check_readable(copy.offset, copy.bytes);
    ranges.push_back({copy.offset, copy.bytes});
  }
  Intent intent(coffer.slots);
  intent.note(ranges);
  for (const Copy& copy : copies)
    medium.stream(FlushSite::kOverwrite, copy.offset, copy.from, copy.bytes);
  if (!medium.fence(FenceSite::kOverwrite)) throw Damage(kMediumFailed);
}

}  // namespace pmfuse

#include "engine/reclaim.h"

#include "alloc/maps.h"
#include "base/log.h"
#include "engine/change.h"
#include "engine/coffers.h"
#include "engine/rules.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

// How many names or runs to visit before letting go of an inode's lock.
constexpr std::uint64_t kPiece = 256;

// Marks what hangs from one inode, which is locked.
class Walk {
 public:
  Walk(Coffer& coffer, const Node& node) : coffer_(coffer), view_(coffer.view()), node_(node) {}

  // Visits one piece. Returns false if the inode has more.
  bool advance(ReclaimProgress::Cursor& cursor) {
    if (cursor.resume_at == 0) {
      scrub(root_link_of(node_.offset), 3);
      Xattrs(node_.offset)
          .for_each_object(
              view_, [this](const Allocation& object) { coffer_.census.mark(object); },
              [this](Offset inner) { visit_node(inner); },
              [this](Offset entry) { scrub(entry, 2); });
    }
    // Pieces of a damaged tree with shared nodes could go on for ever; one whole scan is bounded.
    const bool is_endless = cursor.counted > coffer_.pool.superblock().size_bytes / kInodeBytes;
    const bool is_done = is_endless || visit_content(cursor, kPiece);
    // What the walk misses is freed, so the inode's own count must agree. It may have changed
    // between pieces, so count again in one before calling it damage.
    if (is_endless || (is_done && !agrees_with_inode(cursor.counted))) {
      cursor = {node_.offset};
      visit_content(cursor, UINT64_MAX);
      if (!agrees_with_inode(cursor.counted))
        throw Damage{node_.offset, "an inode's counts do not match its content"};
    }
    if (coffer_.health.is_writable() && !coffer_.pool.medium().fence(FenceSite::kReclaim))
      throw Damage(kMediumFailed);
    return is_done;
  }

 private:
  bool visit_content(ReclaimProgress::Cursor& cursor, std::uint64_t limit) {
    const auto on_node = [this](Offset inner) { visit_node(inner); };
    if (node_.is_directory()) {
      return entries_of(node_).scan(
          view_, cursor.resume_at,
          [&](const NameIndex::Entry& entry) {
            coffer_.census.mark(entry.slot);
            scrub(entry.slot.offset, 2);
            const Offset target = coffer_.pool.checked(entry.target.offset(), kInodeBytes);
            if (coffer_.sharing) coffer_.sharing->entry(target).revive();
            coffer_.census.report_inode(target);
            cursor.counted += entry.target.tag() == S_IFDIR >> 12 ? 1 : 0;
            cursor.resume_at = entry.key + 1;
            return --limit != 0;
          },
          on_node);
    }
    return FileTree(node_.offset)
        .scan(
            view_, cursor.resume_at, FileTree::kIndexEnd,
            [&](const Run& run) {
              if (run.first) coffer_.census.mark(run.pages());
              cursor.counted += run.first ? run.count : 0;
              cursor.resume_at = run.index + run.count;
              return --limit != 0;
            },
            on_node);
  }

  bool agrees_with_inode(std::uint64_t counted) const {
    const PmAttributes& attributes = node_.attributes();
    return counted ==
           (node_.is_directory() ? std::max(attributes.link_count, 2U) - 2 : attributes.page_count);
  }

  void visit_node(Offset inner) {
    coffer_.census.mark({inner, 1, lines_for(sizeof(PmNode))});
    scrub(inner, PmNode::kSlots);
  }

  // An old latest word that equals its durable one can do no harm, and is left.
  void scrub(Offset first_link, std::uint64_t count) {
    if (!coffer_.health.is_writable()) return;
    Medium& medium = coffer_.pool.medium();
    for (Offset link = first_link; link < first_link + count * sizeof(PmLink);
         link += sizeof(PmLink)) {
      const Offset at = link + offsetof(PmLink, latest);
      const std::uint64_t latest = medium.load(at);
      const bool is_harmless = epoch_of(latest) == kNoEpoch || epoch_of(latest) == view_.epoch();
      if (!is_harmless && seal(latest & kValueMask) != medium.load(link)) medium.store(at, 0);
    }
    // Even if they look harmless: after a kill, the medium may hold other words than the caches.
    medium.flush(FlushSite::kScrub, first_link, count * sizeof(PmLink));
  }

  Coffer& coffer_;
  const View view_;
  const Node& node_;
};

// Returns false if there is no inode left to walk.
bool walk_step(Coffer& coffer, ReclaimProgress& progress) {
  // Should this throw, the walk goes on with the next inode.
  ReclaimProgress::Cursor cursor = std::exchange(progress.cursor, {});
  if (cursor.inode == 0) cursor.inode = coffer.census.next_inode().value_or(0);
  const Offset inode = cursor.inode;
  if (inode == 0) return false;

  if (const Pin node = coffer.try_pin(inode)) {
    // A client may be stopped with the lock held, and a step must end all the same.
    if (!coffer.sharing) {
      node->lock_shared();
    } else if (!node->try_lock_shared_for_all()) {
      coffer.sharing->entry(inode).await(/*as_writer=*/false);
      progress.cursor = cursor;
      return true;
    }
    const std::shared_lock lock(*node, std::adopt_lock);
    if (!Walk(coffer, *node).advance(cursor)) progress.cursor = cursor;
    return true;
  }
  // Destroying an inode marks all that it had. The map is read first: it changes after that.
  const bool is_allocated = is_allocated_inode(coffer.pool, inode);
  if (coffer.census.was_destroyed(inode) || !coffer.health.is_writable()) return true;
  if (!is_allocated) throw Damage{inode, "a name points to no such inode"};
  // Another thread is about to destroy it. One that may die instead is awaited before the sweep.
  if (coffer.sharing) return true;
  progress.cursor = cursor;
  std::this_thread::yield();
  return true;
}

void sweep(Coffer& coffer, std::uint32_t extent, ReclaimProgress& progress) {
  Medium& medium = coffer.pool.medium();
  const Offset map = extent * kExtentBytes;
  if (coffer.coffers.extents->owner(extent) != coffer.id) return;
  coffer.allocator->load_map_of(map);
  Change change(coffer);
  bool has_leaks = false;
  // An object is marked before it enters the map, so the map must be read first.
  const auto free_if_unmarked = [&](const Allocation& object) {
    if (coffer.census.is_marked(object.offset)) return;
    change.draft().free(object);
    progress.reclaimed_bytes += object.bytes();
    has_leaks = true;
  };
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = medium.load(map_word_at(page));
    const PageKind kind = kind_of(word);
    if (kind == PageKind::kData) free_if_unmarked({page, 1});
    for (std::uint64_t bits = has_slots(kind) ? word & all_slots(kind) : 0; bits != 0;
         bits &= bits - 1) {
      free_if_unmarked({page + std::countr_zero(bits) * slot_bytes(kind), 1, kind});
    }
  }
  // A killed predecessor may have unmarked objects without a flush.
  medium.flush(FlushSite::kSweptMap, map, kPageBytes);
  if (!medium.fence(FenceSite::kReclaim)) throw Damage(kMediumFailed);
  if (has_leaks && coffer.health.is_writable()) change.commit();
}

// True once every call has ended that was running when this was first asked.
bool has_grace_passed(const Sharing& sharing, ReclaimProgress& progress) {
  if (!progress.awaited) progress.awaited = sharing.running_calls();
  if (!sharing.have_ended(*progress.awaited)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    return false;
  }
  progress.awaited.reset();
  return true;
}

// After a client's death the census starts with calls running, and inodes pinned. The first wait is
// for reports to the last census, and the second for calls that have not seen this one begin.
void start_shared_census(Coffer& coffer, ReclaimProgress& progress) {
  if (!has_grace_passed(*coffer.sharing, progress)) return;
  if (!coffer.census.is_active()) {
    coffer.clients.left_leaks = false;
    coffer.census.begin();
    progress.has_roots = progress.may_sweep = false;
    progress.reclaimed_bytes = 0;
    return;
  }
  progress.extents_to_sweep = coffer.coffers.extents->extents_of(coffer.id);
  // One that is being granted has no map yet, and nothing to sweep.
  std::erase_if(progress.extents_to_sweep, [&](std::uint32_t extent) {
    return (coffer.sharing->block.hints()[extent] & SharedBlock::kOwned) == 0;
  });
  coffer.sharing->block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    if (entry.is_held()) coffer.census.report_inode(inode);
  });
  progress.has_roots = true;
}

// Returns false if there is nothing left to do.
bool reclaim_step(Coffer& coffer, ReclaimProgress& progress) {
  if (coffer.clients.left_orphans) {
    coffer.destroy_stray_orphans();
    return true;
  }
  if (!coffer.census.is_active() || !progress.has_roots) {
    if (!coffer.health.is_writable()) return false;
    start_shared_census(coffer, progress);
    return true;
  }
  if (walk_step(coffer, progress)) return true;
  if (!coffer.health.is_writable()) return false;
  if (coffer.sharing && !progress.may_sweep) {
    progress.may_sweep = has_grace_passed(*coffer.sharing, progress);
    return true;
  }
  if (!progress.extents_to_sweep.empty()) {
    const std::uint32_t extent = progress.extents_to_sweep.back();
    progress.extents_to_sweep.pop_back();
    sweep(coffer, extent, progress);
    return true;
  }
  // This also flushes the links that operations changed before the walk could scrub them.
  if (!coffer.persister.await_drain() || !coffer.health.is_writable()) return false;
  mark_reclaimed(coffer.pool);
  coffer.census.end();
  if (progress.reclaimed_bytes != 0)
    log(LogLevel::kInfo, "reclaimed {} bytes that {} had left unreachable",
        progress.reclaimed_bytes, coffer.sharing ? "a crash or a dead client" : "a crash");
  return has_reclaim_to_do(coffer);
}

bool load_one_map(Coffer& coffer) {
  try {
    return coffer.allocator->load_next_map();
  } catch (const Damage& damage) {
    coffer.health.report(damage);
    return true;
  }
}

}  // namespace

bool has_reclaim_to_do(const Coffer& coffer) {
  return coffer.clients.left_orphans || coffer.clients.left_leaks || coffer.census.is_active();
}

bool step_reclaim(Coffer& coffer) {
  // Two threads that both work at it must not wait for each other's calls to end.
  if (coffer.sharing) coffer.sharing->renew_seat();
  const std::scoped_lock lock(coffer.reclaim.mutex);
  try {
    return has_reclaim_to_do(coffer) && reclaim_step(coffer, coffer.reclaim);
  } catch (const Damage& damage) {
    coffer.health.report(damage);
    return true;
  }
}

void finish_reclaim(Coffer& coffer) {
  while (step_reclaim(coffer)) {
  }
}

Reclaimer::~Reclaimer() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

bool Reclaimer::step() {
  return std::ranges::any_of(coffers_.ids(), [&](CofferId id) {
    const Result<Visit> visit = coffers_.enter(id);
    return visit && step_reclaim(**visit);
  });
}

void Reclaimer::finish() { in_each_coffer(step_reclaim); }

// The coffer is left after each step, so that it can be frozen.
void Reclaimer::in_each_coffer(bool (*step_in)(Coffer&)) {
  for (const CofferId id : coffers_.ids()) {
    while (!stopping_) {
      const Result<Visit> visit = coffers_.enter(id);
      if (!visit || !step_in(**visit)) break;
    }
  }
}

void Reclaimer::start() {
  thread_ = std::thread([this] {
    become_background_thread("pmfuse-reclaim");
    in_each_coffer(load_one_map);
    // A read-only coffer is walked only if a file handle needs it.
    in_each_coffer(
        [](Coffer& coffer) { return coffer.health.is_writable() && step_reclaim(coffer); });
  });
}

}  // namespace pmfuse

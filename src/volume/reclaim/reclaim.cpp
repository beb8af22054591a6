#include "volume/reclaim/reclaim.h"

#include <thread>

#include "base/log.h"
#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"
#include "core/fs/inode_ops.h"
#include "core/fs/transaction.h"
#include "core/structures/visitor.h"
#include "volume/coffer.h"
#include "volume/mapping/mapping.h"
#include "volume/reclaim/recount.h"

namespace pmfuse {
namespace {

// How many names or runs to visit before letting go of an inode's lock.
constexpr std::uint64_t kPiece = 256;

// Marks the objects that hang from one inode, and clears their stale latest words. The caller holds
// the inode's lock.
class Walk final : TreeVisitor {
 public:
  Walk(Reclaim& reclaim, FileSystem& fs, const CachedInode& inode)
      : TreeVisitor(fs.view(), OnDamage::kThrow), reclaim_(reclaim), fs_(fs), inode_(inode) {}

  // Visits one piece. Returns false if the inode has more.
  bool advance(Reclaim::Cursor& cursor) {
    if (cursor.resume_at == 0) {
      clear_stale_links(root_link_of(inode_.offset), 3);
      visit_index(xattr_link_of(inode_.offset));
    }
    // Each piece is bounded, but a damaged tree whose nodes are shared could yield pieces for ever.
    // A single visit of the whole tree detects that, so such a count forces one.
    const bool is_endless = cursor.counted > fs_.pool.size_bytes() / kInodeBytes;
    const bool is_done = is_endless || visit_content(cursor, kPiece);
    // The sweep frees what the walk misses, so the walk's count must agree with the inode's. The
    // inode may have changed between two pieces, so a mismatch is damage only if a second count,
    // made in one piece, differs too.
    if (is_endless || (is_done && !agrees_with_inode(cursor.counted))) {
      cursor = {inode_.offset};
      visit_content(cursor, INT64_MAX);
      if (!agrees_with_inode(cursor.counted))
        throw Damage{inode_.offset, "an inode's counts do not match its content"};
    }
    if (has_shared_pages_) reclaim_.recount().note_sharer(inode_.offset);
    cursor.has_leftovers |= inode_.attributes().is_mapped();
    if (fs_.health.is_writable() && !fs_.pool.medium().fence(FenceSite::kReclaim))
      throw Damage(kMediumFailed);
    return is_done;
  }

 private:
  bool visit_content(Reclaim::Cursor& cursor, std::int64_t budget) {
    cursor_ = &cursor;
    budget_ = budget;
    const Offset root = root_link_of(inode_.offset);
    return inode_.is_directory() ? visit_index(root, cursor.resume_at)
                                 : visit_file_tree(root, cursor.resume_at);
  }

  bool agrees_with_inode(std::uint64_t counted) const {
    const PmAttributes& attributes = inode_.attributes();
    return counted == (inode_.is_directory() ? std::max(attributes.link_count, 2U) - 2
                                             : attributes.page_count);
  }

  bool on_node(const TreePosition&, Offset inner, std::uint64_t /*count*/) override {
    mark({inner, 1, lines_for(sizeof(PmTreeNode))});
    clear_stale_links(inner, PmTreeNode::kSlots);
    return true;
  }

  bool on_entry(const TreePosition&, Offset entry, const EntryImage& image) override {
    const Pointer target = view().get(target_link_of(entry));
    mark({entry, 1, lines_for(entry_bytes(image.name.size()))});
    clear_stale_links(entry, 2);
    if (cursor_ == nullptr) {
      mark_xattr_value(target.bits());
      return true;
    }
    const Offset inode = fs_.pool.checked(target.offset(), kInodeBytes);
    reclaim_.note_name(inode);
    fs_.marks.report_inode(inode);
    cursor_->counted += target.tag() == S_IFDIR >> 12 ? 1 : 0;
    cursor_->resume_at = image.key + 1;
    return --budget_ > 0;
  }

  // A run of consecutive pages costs one unit of the budget, and so does a hole before it.
  bool on_page(const TreePosition& at, Pointer page) override {
    const bool follows_hole = at.first != cursor_->resume_at;
    if (follows_hole || page != next_in_run_) {
      if (budget_ <= 0) return false;
      budget_ -= follows_hole ? 2 : 1;
    }
    mark({page.offset(), 1}, /*has_map=*/(page.tag() & kWholeTag) == 0);
    has_shared_pages_ = has_shared_pages_ || is_counted(page);
    ++cursor_->counted;
    cursor_->has_leftovers |= page.tag() == kProvisionalTag;
    cursor_->resume_at = at.first + 1;
    next_in_run_ = page.in_run(1);
    return true;
  }

  // A crash can leave a count without the pointer's tag, so only the map can tell.
  bool is_counted(Pointer page) const {
    if ((page.tag() & kWholeTag) != 0) return false;
    const Offset at = map_word_at(page.offset());
    if (page != next_in_run_) fs_.pool.check_readable(at / kPageBytes * kPageBytes, kPageBytes);
    return kind_of(fs_.pool.medium().load(at)) == PageKind::kShared;
  }

  // A crash voids the maps' checksums, so this is what finds a word that wrongly says "free". The
  // objects of a pending record are not in the map yet.
  void mark(const Allocation& object, bool has_map = true) {
    fs_.marks.mark(object);
    if (has_map && inode_.attributes().link_count != 0 &&
        fs_.persister.is_known_durable(inode_.last_record))
      verify_marked(fs_.pool.medium(), object);
  }

  void mark_xattr_value(Offset value) {
    const Pool& pool = fs_.pool;
    mark({value, 1, lines_for(value_object_bytes(pool.value_bytes(value)))});
    pool.for_each_value_page(value, [this](Offset page) { mark({page, 1}); });
  }

  // An old latest word that equals its durable one can do no harm, and is left.
  void clear_stale_links(Offset first_link, std::uint64_t count) {
    if (!fs_.health.is_writable()) return;
    Medium& medium = fs_.pool.medium();
    for (Offset link = first_link; link < first_link + count * sizeof(PmLink);
         link += sizeof(PmLink)) {
      const Offset at = latest_word_at(link);
      std::uint64_t latest = medium.load(at);
      const bool is_harmless = epoch_of(latest) == kNoEpoch || epoch_of(latest) == view().epoch();
      // The persister or an overwrite may have stored a checksum here since the load.
      if (!is_harmless && seal(latest & kValueMask) != medium.load(link))
        std::ignore = medium.compare_and_store(at, latest, 0);
    }
    // Links that look harmless are flushed too: a killed daemon may have stored a harmless word
    // without a flush, and the medium then still holds the stale word.
    medium.flush(FlushSite::kStaleLink, first_link, count * sizeof(PmLink));
  }

  Reclaim& reclaim_;
  FileSystem& fs_;
  const CachedInode& inode_;
  Reclaim::Cursor* cursor_ = nullptr;  // Null during the visit of the xattrs.
  std::int64_t budget_ = 0;            // The names or runs left in this piece.
  Pointer next_in_run_;
  bool has_shared_pages_ = false;
};

}  // namespace

Reclaim::Reclaim(FileSystem& fs, const ExtentTable& extents)
    : fs_(fs), extents_(extents), recount_(std::make_unique<Recount>(*this, fs)) {
  if (fs.opened.needs_reclaim) extents_to_sweep_ = extents.extents_of(fs.id);
}

Reclaim::~Reclaim() = default;

void Reclaim::forget_progress() {
  cursor_ = {};
  recount_->reset();
}

bool Reclaim::step(Call& call) {
  const std::scoped_lock lock(mutex_);
  try {
    return is_pending() && advance(call);
  } catch (const Damage& damage) {
    fs_.health.report(damage);
    return true;
  }
}

bool Reclaim::advance(Call& call) {
  if (walk_step(call)) return true;
  if (!fs_.health.is_writable()) return false;
  if (!may_sweep(call)) return true;
  if (!extents_to_sweep_.empty()) {
    const std::uint32_t extent = extents_to_sweep_.back();
    extents_to_sweep_.pop_back();
    sweep(call, extent);
    return true;
  }
  if (recount_->step(call, reclaimed_bytes_)) return true;
  // Draining also flushes the links that operations changed before the walk could clear them.
  if (!fs_.persister.await_drain() || !fs_.health.is_writable()) return false;
  mark_reclaimed(fs_.pool);
  fs_.marks.end();
  recount_->reset();
  if (const std::uint64_t bytes = std::exchange(reclaimed_bytes_, 0))
    log(LogLevel::kInfo, "reclaimed {} bytes that {} had left unreachable", bytes, cause());
  return is_pending();
}

bool Reclaim::lock_for_walk(Call& call, CachedInode& inode) {
  call.lock(inode, LockMode::kRead);
  return true;
}

// Returns false if there is no inode left to walk.
bool Reclaim::walk_step(Call& call) {
  // The cursor is taken out, so that after an exception the walk goes on with the next inode.
  Cursor cursor = std::exchange(cursor_, {});
  if (cursor.inode == 0) cursor.inode = fs_.marks.next_inode().value_or(0);
  const Offset offset = cursor.inode;
  if (offset == 0) return false;

  if (const Pin inode = call.try_pin(offset)) {
    bool is_walked = cursor.summed != 0;
    if (!is_walked && lock_for_walk(call, *inode)) {
      const ReadLock lock(call, *inode, std::adopt_lock);
      is_walked = Walk(*this, fs_, *inode).advance(cursor);
    }
    if (!is_walked || (cursor.has_leftovers && !release_leftovers(call, *inode, cursor)))
      cursor_ = cursor;
    return true;
  }
  // Destroying an inode marks all that it had, and only then clears its bit in the map. So the map
  // is read first.
  const bool is_allocated = is_allocated_inode(fs_.pool, offset);
  if (is_allocated) recount_->note_sharer(offset);
  if (fs_.marks.was_destroyed(offset) || !fs_.health.is_writable()) return true;
  if (!is_allocated) throw Damage{offset, "a name points to no such inode"};
  // Another thread is about to destroy the inode.
  if (awaits_destruction()) {
    cursor_ = cursor;
    std::this_thread::yield();
  }
  return true;
}

// False if the file is busy, or needs another step.
bool Reclaim::release_leftovers(Call& call, CachedInode& file, Cursor& cursor) {
  if (!fs_.health.is_writable()) return true;
  if (!try_write_lock_briefly(call, file)) return false;
  const WriteLock lock(call, file, std::adopt_lock);
  if (add_leftover_sums(call, file, cursor.summed)) return false;
  return Coffer::of(call).provisional.release_leftovers(call, file) &&
         end_leftover_mapping(call, file);
}

void Reclaim::sweep_whole(Call& call, std::uint32_t extent) {
  const Allocation whole = Allocation::whole_extent(extent);
  for (Offset page = whole.offset; page < whole.offset + whole.bytes(); page += kPageBytes) {
    if (fs_.marks.is_marked(page)) return;
  }
  Transaction transaction(call);
  transaction.draft().free(whole);
  transaction.publish();
  reclaimed_bytes_ += whole.bytes();
}

void Reclaim::sweep(Call& call, std::uint32_t extent) {
  Medium& medium = fs_.pool.medium();
  const Offset map = extent * kExtentBytes;
  // Only a whole extent has its first page marked, and one that has been freed meanwhile always
  // has. It may be of either kind by now, so the mark is read after the kind.
  const bool is_whole = extents_.is_whole(extent);
  if (extents_.owner(extent) != fs_.id || fs_.marks.is_marked(map)) return;
  if (is_whole) return sweep_whole(call, extent);
  fs_.space->load_map(extent);
  verify_map(fs_.pool, extent);  // A shared coffer loads no maps.
  drop_map_sum(medium, map);     // It may be stale, and would count again once reclaim has ended.
  Transaction transaction(call);
  bool has_leaks = false;
  // An object is marked before it enters the map, so the map must be read first.
  const auto free_if_unmarked = [&](const Allocation& object) {
    if (fs_.marks.is_marked(object.offset)) return;
    transaction.draft().free(object);
    reclaimed_bytes_ += object.bytes();
    has_leaks = true;
  };
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = medium.load(map_word_at(page));
    const PageKind kind = kind_of(word);
    if (kind == PageKind::kData) free_if_unmarked({page, 1});
    if (kind == PageKind::kShared) recount_->add_suspect(page);
    for (std::uint64_t bits = has_slots(kind) ? word & all_slots(kind) : 0; bits != 0;
         bits &= bits - 1) {
      free_if_unmarked({page + std::countr_zero(bits) * slot_bytes(kind), 1, kind});
    }
  }
  // A killed predecessor may have unmarked objects without a flush.
  medium.flush(FlushSite::kSweptMap, map, kPageBytes);
  if (!medium.fence(FenceSite::kReclaim)) throw Damage(kMediumFailed);
  if (has_leaks && fs_.health.is_writable()) transaction.publish();
}

}  // namespace pmfuse

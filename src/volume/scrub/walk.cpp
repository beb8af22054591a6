#include "volume/scrub/walk.h"

#include <climits>
#include <thread>

#include "base/bits.h"
#include "core/alloc/maps.h"
#include "core/structures/visitor.h"
#include "volume/coffer.h"
#include "volume/coffer_table.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// For reclaim to end, or for a stopped client to go on.
constexpr std::chrono::milliseconds kWalkPause{10};

// Finds the first entry from a key on, passing over those that damage hides.
class NextEntry final : TreeVisitor {
 public:
  NextEntry(const View& view, Offset directory, std::uint64_t from_key)
      : TreeVisitor(view, OnDamage::kSkip) {
    visit_index(root_link_of(directory), from_key);
  }

  Offset entry = 0;
  EntryImage image{};
  std::optional<Damage> damage;

 private:
  bool on_entry(const TreePosition&, Offset found, const EntryImage& found_image) override {
    entry = found;
    image = found_image;
    return false;
  }
  bool on_damage(const TreePosition&, const Damage& found) override {
    damage = found;
    return true;
  }
};

// Such an inode is reached from the top of its snapshot, unless that has been deleted.
bool is_inside_snapshot(Call& call, CachedInode& inode) {
  const ReadLock lock(call, inode);
  const unsigned flags = inode.attributes().feature_flags;
  return (flags & PmAttributes::kSnapshot) != 0 && (flags & PmAttributes::kSnapshotRoot) == 0;
}

// Nobody holds the inode, so its place may be freed and written afresh during this read. Any value
// will then do, since the inode that the walk had missed is gone.
__attribute__((no_sanitize("thread"))) std::uint64_t peek_birth_time(const std::byte* inode) {
  return *reinterpret_cast<const volatile std::uint64_t*>(inode + offsetof(PmInode, birth_time));
}

}  // namespace

InodeWalk::~InodeWalk() {
  for (const Frame& frame : frames_) volume_.forget(volume_.coffers().pool.ino_of(frame.inode));
}

Result<> InodeWalk::run(Visit visit, OnDamage on_damage) {
  visit_ = std::move(visit);
  on_damage_ = std::move(on_damage);
  try {
    {
      Call call = PMFUSE_TRY(enter());
      start_time_ = call.fs.now();
      push(call.try_pin(call.fs.root()), "");
    }
    PMFUSE_TRY(finish_frames());
    if (!PMFUSE_TRY(await_exact_maps())) return {};
    for (const std::uint32_t extent : volume_.coffers().extents.extents_of(id_)) {
      const std::vector<Offset> missed = PMFUSE_TRY(missed_in(extent));
      for (const Offset offset : missed) {
        PMFUSE_TRY(push_missed(offset));
        PMFUSE_TRY(finish_frames());
      }
    }
    return {};
  } catch (const CallAborted& aborted) {
    return refuse(aborted.error);
  }
}

std::optional<std::string> InodeWalk::path() const {
  if (frames_.front().inode != root_inode_at(id_)) return std::nullopt;
  std::string whole;
  for (std::size_t depth = frames_.size() - 1; depth != 0; --depth) {
    if (whole.size() > PATH_MAX) return "/..." + whole;
    whole.insert(0, "/" + frames_[depth].name);
  }
  return whole;
}

Result<Call> InodeWalk::enter() {
  if (progress_.is_stopping) return refuse(EINTR);
  for (ClosedSubtree& closed = volume_.coffers().closed;; closed.await_coffer(id_)) {
    Call call = PMFUSE_TRY(volume_.coffers().enter(id_));
    if (closed.is_in(id_)) continue;
    if (serial_ == 0) serial_ = Coffer::of(call).serial;
    if (serial_ != Coffer::of(call).serial) return refuse(EAGAIN);
    return call;
  }
}

// The coffer is left after each step, so that it can be frozen.
Result<> InodeWalk::finish_frames() {
  while (!frames_.empty()) {
    Call call = PMFUSE_TRY(enter());
    step(call);
  }
  return {};
}

void InodeWalk::step(Call& call) {
  const Offset offset = inode();
  const Pin pinned = call.try_pin(offset, PinSource::kPin);
  const bool is_listing = frames_.back().is_listing;
  try {
    if (pinned && (is_listing ? enter_next_entry(call, *pinned)
                              : !visit_(call, *pinned, frames_.back().cursor))) {
      return;
    }
  } catch (const Damage& damage) {
    report(call, damage);
  }
  if (!is_listing) ++progress_.inodes_done;
  if (!is_listing && pinned && pinned->is_directory()) {
    frames_.back().cursor = {};
    frames_.back().is_listing = true;
    return;
  }
  frames_.pop_back();
  call.forget(offset, 1);
}

// False if there is none left.
bool InodeWalk::enter_next_entry(Call& call, CachedInode& directory) {
  const ReadLock lock(call, directory);
  const NextEntry next(call.fs.view(), directory.offset, frames_.back().cursor.position);
  if (next.damage) report(call, *next.damage);
  if (next.entry == 0) return false;
  frames_.back().cursor.position = next.image.key + 1;
  Pointer target;
  try {
    target = call.fs.view().get(target_link_of(next.entry));
    push(call.pin_target(directory, target), next.image.name);
  } catch (const Damage& damage) {
    // For as long as it takes to name the inode that is at fault.
    frames_.push_back({target.offset(), std::string(next.image.name)});
    report(call, damage);
    frames_.pop_back();
  }
  return true;
}

void InodeWalk::push(Pin pinned, std::string_view name) {
  if (!pinned || !mark_seen(pinned->offset)) return;
  frames_.push_back({pinned->offset, std::string(name)});
  pinned.give_to_caller();
}

void InodeWalk::report(Call& call, const Damage& damage) {
  call.fs.health.report(damage);
  on_damage_(damage);
}

// False if it was already.
bool InodeWalk::mark_seen(Offset offset) {
  auto bit = seen_[extent_of(offset)][offset % kExtentBytes / kInodeBytes];
  if (bit) return false;
  bit = true;
  return true;
}

// Waits until the maps show every inode from before the walk, and none that has leaked. False if
// the coffer is read-only, and so will never get there; nothing is renamed there either.
Result<bool> InodeWalk::await_exact_maps() {
  for (bool must_wait = false;;) {
    if (must_wait) std::this_thread::sleep_for(kWalkPause);
    Call call = PMFUSE_TRY(enter());
    Coffer& coffer = Coffer::of(call);
    if (!call.fs.health.is_writable()) return false;
    if (!coffer.reclaim().is_pending()) return call.fs.persister.drain().has_value();
    must_wait = !coffer.help_reclaim(call) && coffer.reclaim().is_pending();
  }
}

Result<std::vector<Offset>> InodeWalk::missed_in(std::uint32_t extent) {
  const Call call = PMFUSE_TRY(enter());
  const Medium& medium = call.fs.pool.medium();
  const Offset map = extent * kExtentBytes;
  std::vector<Offset> missed;
  if (medium.load(call.fs.pool.owner_word_at(extent)) != seal(id_)) return missed;
  const auto seen = seen_.find(extent);
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = medium.load(map_word_at(page));
    if (kind_of(word) != PageKind::kInodes) continue;
    for_each_bit(word & all_slots(PageKind::kInodes), [&](unsigned slot) {
      const Offset offset = page + slot * kInodeBytes;
      if (seen == seen_.end() || !seen->second[(offset - map) / kInodeBytes])
        missed.push_back(offset);
    });
  }
  return missed;
}

// Among clients, an inode that nobody holds can be found by its number only while they are halted.
Result<> InodeWalk::push_missed(Offset offset) {
  const Ino ino = volume_.coffers().pool.ino_of(offset);
  while (!PMFUSE_TRY(try_push_missed(offset)) && PMFUSE_TRY(await_exact_maps())) {
    const Result<Stat> held = volume_.lookup_number(ino);
    if (!held && held.error() == EBUSY) continue;  // A client is stopped.
    if (!held) break;
    const Result<bool> pushed = try_push_missed(offset);
    volume_.forget(ino);
    return pushed.map([](bool) {});
  }
  return {};
}

// False if the inode needs a visit, and cannot be pinned.
Result<bool> InodeWalk::try_push_missed(Offset offset) {
  Call call = PMFUSE_TRY(enter());
  try {
    if (Pin pinned = call.try_pin(offset, PinSource::kPin)) {
      if (!is_inside_snapshot(call, *pinned)) push(std::move(pinned), "");
      return true;
    }
    if (call.coordination.is_single_process || !is_allocated_inode(call.fs.pool, offset))
      return true;
  } catch (const Damage& damage) {
    call.fs.health.report(damage);
    return true;
  }
  // One that is newer than the walk is not worth a halt.
  const std::uint64_t birth = peek_birth_time(call.fs.pool.medium().bytes_at(offset));
  return birth > start_time_ && birth <= call.fs.now();
}

std::uint64_t count_inodes(Volume& volume, CofferId id) {
  const Result<Call> call = volume.coffers().enter(id);
  try {
    return call ? call->fs.space->usage().used_inodes : 0;
  } catch (const Damage& damage) {
    call->fs.health.report(damage);
    return 0;
  }
}

}  // namespace pmfuse

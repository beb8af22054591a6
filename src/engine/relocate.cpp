#include "engine/relocate.h"

#include "engine/rules.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

// Consecutive pages of the extent that the map gives to consecutive indexes of one inode.
struct Parcel {
  Offset owner;
  std::uint64_t low_index;  // The map keeps only kOwnerIndexBits of it.
  std::uint64_t count;
  Offset first_page;

  auto operator<=>(const Parcel&) const = default;
};

// In file order, so that the copies are in that order too.
std::vector<Parcel> read_parcels(const Pool& pool, std::uint32_t extent) {
  const Offset map = extent * kExtentBytes;
  pool.check_readable(map, kPageBytes);
  std::vector<Parcel> parcels;
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = pool.medium().load(map_word_at(page));
    if (kind_of(word) != PageKind::kData) continue;
    const Parcel next{owner_of(detail_of(word)), word % (1ULL << kOwnerIndexBits), 1, page};
    Parcel* const last = parcels.empty() ? nullptr : &parcels.back();
    if (last != nullptr && last->count < ContentEditor::kStepPages &&
        next == Parcel{last->owner, last->low_index + last->count, 1,
                       last->first_page + last->count * kPageBytes}) {
      ++last->count;
    } else {
      parcels.push_back(next);
    }
  }
  std::ranges::sort(parcels);
  return parcels;
}

// Whoever holds the lock may be waiting for this very thread, to find space.
bool lock_patiently(Node& node) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience{20};
  if (node.try_lock()) return true;
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    std::this_thread::yield();
    if (node.try_lock()) return true;
  }
  return node.try_lock();
}

// Its calls need the inode locked, and throw OutOfSpace.
class Mover {
 public:
  explicit Mover(Coffer& coffer) : coffer_(coffer), medium_(coffer.pool.medium()) {}

  void move(Node& node, const Parcel& parcel) {
    const std::uint64_t goal = moved_pages_ + parcel.count;
    for (std::uint64_t index = parcel.low_index;
         !node.is_directory() && index < FileTree::kIndexEnd && moved_pages_ < goal;
         index += 1ULL << kOwnerIndexBits) {
      move_content(node, parcel, index);
    }
    if (parcel.low_index + parcel.count <= PmValue::kFirstPageIndex) return;
    for (std::uint64_t i = 0; i < parcel.count && moved_pages_ < goal; ++i)
      move_xattr(node, parcel.first_page + i * kPageBytes);
  }

  std::uint64_t moved_pages() const { return moved_pages_; }

 private:
  // Moves those pages of the parcel that the file has from `index` on.
  void move_content(Node& file, const Parcel& parcel, std::uint64_t index) {
    const FileTree tree(file.offset);
    absl::InlinedVector<Run, 2> runs;
    tree.scan(coffer_.view(), index, index + parcel.count, [&](const Run& run) {
      if (run.first.offset() == parcel.first_page + (run.index - index) * kPageBytes)
        runs.push_back(run);
      return true;
    });
    if (runs.empty()) return;

    Change change(coffer_);
    change.allow_streaming();
    change.edit(file);  // Also waits for the overwrites that hold no inode lock.
    buffer_.resize(std::max(buffer_.size(), parcel.count * kPageBytes));
    std::uint64_t count = 0;
    for (const Run& run : runs) {
      std::byte* const bytes = &buffer_[(run.index - index) * kPageBytes];
      if (run.is_written() && !read(run, bytes)) continue;
      remap(change.draft(), file, run, bytes);
      count += run.count;
    }
    if (count != 0) change.commit();
    moved_pages_ += count;
  }

  // Through a buffer, so that a media error is known before anything points to the copy. A page
  // that cannot be read stays where it is, and goes on giving EIO.
  bool read(const Run& run, std::byte* to) const {
    const Allocation pages = run.pages();
    if (medium_.is_lost(pages.offset, pages.bytes())) return false;
    medium_.read(to, pages.offset, pages.bytes());
    return !medium_.is_lost(pages.offset, pages.bytes());
  }

  static void remap(Draft& draft, const Node& file, const Run& run, const std::byte* bytes) {
    for (std::uint64_t done = 0; done < run.count;) {
      const Allocation pages =
          draft.new_pages(run.count - done, file.offset, run.index + done, kMove);
      if (run.is_written()) draft.fill({pages.offset, bytes + done * kPageBytes, pages.bytes()});
      FileTree(file.offset)
          .map(draft, {run.index + done, pages.count, Pointer(pages.offset, run.first.tag())});
      done += pages.count;
    }
    draft.free(run.pages());
  }

  // A value never changes, so the whole of it is written again.
  void move_xattr(Node& node, Offset page) {
    Change change(coffer_);
    const std::uint64_t count = Xattrs(node.offset).move_value(change.draft(), page, kMove);
    if (count == 0) return;
    change.edit(node);
    change.commit();
    moved_pages_ += count;
  }

  static constexpr Placement kMove{.head = Head::kCold, .is_move = true};

  Coffer& coffer_;
  const Medium& medium_;
  std::vector<std::byte> buffer_;
  std::uint64_t moved_pages_ = 0;
};

}  // namespace

Relocation move_pages(Coffer& coffer, std::uint32_t extent) {
  Mover mover(coffer);
  const std::vector<Parcel> parcels = read_parcels(coffer.pool, extent);
  for (const Parcel& parcel : parcels) {
    if (!coffer.health.is_writable()) break;
    const Pin node = coffer.try_pin(parcel.owner);
    if (!node) continue;  // It has just been deleted, and its pages are on their way out.
    if (!lock_patiently(*node)) return {mover.moved_pages(), true, true};
    const std::scoped_lock lock(std::adopt_lock, *node);
    try {
      mover.move(*node, parcel);
    } catch (const OutOfSpace&) {
      break;
    }
  }
  return {mover.moved_pages(), !parcels.empty(), false};
}

}  // namespace pmfuse

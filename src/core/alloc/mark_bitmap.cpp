#include "core/alloc/mark_bitmap.h"

#include <sys/mman.h>

#include <new>

#include "base/bits.h"
#include "base/memory.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kLineWords = kExtentBytes / kLineBytes / 64;  // For each extent.
constexpr std::uint64_t kInodeWords = kExtentBytes / kInodeBytes / 64;

bool test_bit(const std::atomic<std::uint64_t>* words, std::uint64_t bit) {
  return (words[bit / 64].load() >> bit % 64 & 1) != 0;
}
void set_bit(std::atomic<std::uint64_t>* words, std::uint64_t bit) {
  words[bit / 64].fetch_or(1ULL << bit % 64);
}

// A data page is marked by its first line, which leaves the bit of its second to spare.
std::uint64_t change_bit_of(Offset page) { return page / kLineBytes + 1; }

// Clears a word, and visits the bits that it had.
template <class Visit>
void harvest(std::atomic<std::uint64_t>* words, std::uint64_t index, const Visit& visit) {
  if (words[index].load() == 0) return;
  for_each_bit(words[index].exchange(0), [&](int bit) { visit(index * 64 + bit); });
}

}  // namespace

std::uint64_t MarkBitmap::bytes_for(std::uint64_t extent_count) {
  const std::uint64_t words = extent_count * (kLineWords + 2 * kInodeWords) + extent_count / 64 + 1;
  return (words * sizeof(Word) + kPageBytes - 1) / kPageBytes * kPageBytes;
}

MarkBitmap::Word* MarkBitmap::destroyed() const { return marks() + extent_count_ * kLineWords; }
MarkBitmap::Word* MarkBitmap::wanted() const { return destroyed() + extent_count_ * kInodeWords; }
MarkBitmap::Word* MarkBitmap::wanted_extents() const {
  return wanted() + extent_count_ * kInodeWords;
}

MarkBitmap::MarkBitmap(std::uint64_t extent_count) : extent_count_(extent_count) {}

void MarkBitmap::share(std::atomic<bool>& active, std::byte* memory) {
  unshare();
  active_ = &active;
  memory_ = reinterpret_cast<Word*>(memory);
}

void MarkBitmap::unshare() {
  if (!is_shared() && memory_ != nullptr) ::munmap(memory_, bytes_for(extent_count_));
  own_active_ = false;
  active_ = &own_active_;
  memory_ = nullptr;
  to_walk_.clear();
}

void MarkBitmap::begin() {
  if (memory_ != nullptr) forget_all();
  while (memory_ == nullptr) {
    void* const memory = ::mmap(nullptr, bytes_for(extent_count_), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED) {
      ::madvise(memory, bytes_for(extent_count_), MADV_DONTDUMP);  // It is large, and mostly zeros.
      memory_ = static_cast<Word*>(memory);
    } else if (!wait_for_memory()) {
      throw std::bad_alloc();
    }
  }
  *active_ = true;
}

void MarkBitmap::end() {
  *active_ = false;
  forget_all();
}

// Gives the pages back, after which they read as zeros.
void MarkBitmap::forget_all() {
  const std::uint64_t bytes = bytes_for(extent_count_);
  if (::madvise(memory_, bytes, is_shared() ? MADV_REMOVE : MADV_DONTNEED) != 0) {
    for (std::uint64_t i = 0; i < bytes / sizeof(Word); ++i) memory_[i] = 0;
  }
  to_walk_ = decltype(to_walk_)();
}

// An object is marked by the first line of its slot, or of each of its pages.
void MarkBitmap::mark(const Allocation& object) {
  for (std::uint64_t i = 0; i < object.count; ++i)
    set_bit(marks(), (object.offset + i * kPageBytes) / kLineBytes);
}

void MarkBitmap::report_freed(const Allocation& object) {
  if (!is_active()) return;
  mark(object);
  if (object.kind == PageKind::kInodes) set_bit(destroyed(), object.offset / kInodeBytes);
  if (object.kind == PageKind::kData) report_change(object);
}

void MarkBitmap::report_change(const Allocation& pages) {
  for (std::uint64_t i = 0; i < pages.count; ++i)
    set_bit(marks(), change_bit_of(pages.offset + i * kPageBytes));
}

bool MarkBitmap::has_changed(Offset page) const { return test_bit(marks(), change_bit_of(page)); }

void MarkBitmap::forget_change(Offset page) {
  const std::uint64_t bit = change_bit_of(page);
  marks()[bit / 64].fetch_and(~(1ULL << bit % 64));
}

// The mark comes last: an inode that was marked but never walked would lose all that it has.
void MarkBitmap::discover(Offset inode) {
  if (is_marked(inode)) return;
  set_bit(wanted(), inode / kInodeBytes);
  set_bit(wanted_extents(), extent_of(inode));
  mark({inode, 1, PageKind::kInodes});
}

bool MarkBitmap::is_marked(Offset object) const {
  return !is_active() || test_bit(marks(), object / kLineBytes);
}

bool MarkBitmap::was_destroyed(Offset inode) const {
  return test_bit(destroyed(), inode / kInodeBytes);
}

std::optional<Offset> MarkBitmap::next_inode() {
  for (std::uint64_t index = 0; to_walk_.empty() && index <= extent_count_ / 64; ++index) {
    harvest(wanted_extents(), index, [&](std::uint64_t extent) {
      for (std::uint64_t word = 0; word < kInodeWords; ++word) {
        harvest(wanted(), extent * kInodeWords + word,
                [&](std::uint64_t number) { to_walk_.push_back(number * kInodeBytes); });
      }
    });
  }
  if (to_walk_.empty()) return std::nullopt;
  const Offset inode = to_walk_.back();
  to_walk_.pop_back();
  mark({inode, 1, PageKind::kInodes});
  return inode;
}

}  // namespace pmfuse

#include "engine/census.h"

#include <mutex>

namespace pmfuse {
namespace {

std::size_t page_of(Offset offset) { return offset % kExtentBytes / kPageBytes; }
std::uint64_t line_bit(Offset offset) { return 1ULL << (offset % kPageBytes / kLineBytes); }

}  // namespace

void Census::begin(std::uint64_t extent_count) {
  marks_.resize(extent_count);
  active_ = true;
}

void Census::end() {
  const std::scoped_lock lock(lock_);
  active_ = false;
  marks_ = decltype(marks_)();
  to_walk_ = decltype(to_walk_)();
  destroyed_ = decltype(destroyed_)();
}

// Marks the first line of a slot, or of each page. Returns false if it had been marked before.
bool Census::mark_locked(const Allocation& object) {
  if (marks_.empty()) return false;
  std::unique_ptr<ExtentMarks>& marks = marks_[object.offset / kExtentBytes];
  if (!marks) marks = std::make_unique<ExtentMarks>();
  const std::size_t page = page_of(object.offset);
  const bool is_new = ((*marks)[page] & line_bit(object.offset)) == 0;
  for (std::size_t i = 0; i < object.count; ++i) (*marks)[page + i] |= line_bit(object.offset);
  return is_new;
}

void Census::mark(const Allocation& object) {
  const std::scoped_lock lock(lock_);
  mark_locked(object);
}

void Census::mark_all(const Delta& delta) {
  const std::scoped_lock lock(lock_);
  if (!active_) return;
  for (const NewObject& object : delta.allocated) mark_locked(object.allocation);
  for (const Allocation& object : delta.freed) {
    mark_locked(object);
    if (object.kind == PageKind::kInodes) destroyed_.insert(object.offset);
  }
}

void Census::discover(Offset inode) {
  const std::scoped_lock lock(lock_);
  if (mark_locked({inode, 1, PageKind::kInodes})) to_walk_.push_back(inode);
}

bool Census::is_marked(Offset object) const {
  const std::scoped_lock lock(lock_);
  if (marks_.empty()) return true;
  const std::unique_ptr<ExtentMarks>& marks = marks_[object / kExtentBytes];
  return marks && ((*marks)[page_of(object)] & line_bit(object)) != 0;
}

bool Census::was_destroyed(Offset inode) const {
  const std::scoped_lock lock(lock_);
  return destroyed_.contains(inode);
}

std::optional<Offset> Census::next_inode() {
  const std::scoped_lock lock(lock_);
  if (to_walk_.empty()) return std::nullopt;
  const Offset inode = to_walk_.back();
  to_walk_.pop_back();
  return inode;
}

}  // namespace pmfuse

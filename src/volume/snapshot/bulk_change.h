// Any number of new objects that nothing reaches yet, made with no record. Their links are stored
// as durable words at once, and all of them share one fence. A crash leaks them.
//
// No other call runs in the coffer, no record is pending and reclaim is not marking, from the first
// edit until something points to the objects.
#pragma once

#include <array>
#include <vector>

#include "core/fs/call.h"
#include "core/structures/draft.h"

namespace pmfuse {

class BulkChange final : Allocator {
 public:
  explicit BulkChange(Call& call)
      : call_(call), medium_(call.fs.pool.medium()), allocator_(call.coordination.allocator) {}
  // Gives back every object and count, unless persist() was called.
  ~BulkChange() override;
  BulkChange(const BulkChange&) = delete;
  BulkChange& operator=(const BulkChange&) = delete;

  // The draft may change only new objects, and should stay small. Until persist() the caller may
  // also store to them itself. Throws CallAborted with ENOSPC or EDQUOT.
  void edit(absl::FunctionRef<void(Draft&)> make);

  // For written pages of a file, to which consecutive links point from `first_link` on. Counts one
  // more pointer to each, up to the first that is at its limit, and returns how many those are.
  std::uint32_t share(const Allocation& pages, Offset first_link);
  // Counts one more pointer to a new page.
  void share_new(Offset page) { shared_new_.push_back(page); }
  // For an object that is not new, and that nothing reaches either.
  void depend_on(Range stored) { other_stores_.push_back(stored); }

  // Marks the objects, and makes everything durable. Throws Damage.
  void persist();

 private:
  Allocation take_pages(const Placement& placement, std::uint64_t wanted) override;
  Allocation take_slot(PageKind kind) override;
  bool claim(std::span<const std::uint32_t> extents) override { return allocator_.claim(extents); }
  bool unmark(const Allocation& object, std::vector<Allocation>& unused) override {
    return allocator_.unmark(object, unused);
  }
  void free(std::span<const Allocation> objects) override { allocator_.free(objects); }

  Allocation take(absl::FunctionRef<Allocation()> try_once);
  void add(const NewObject& object);
  void for_each_object(absl::FunctionRef<void(const NewObject&)> visit) const;
  std::vector<std::uint32_t> extents() const;
  [[nodiscard]] bool persist_maps(std::span<const std::uint32_t> extents);

  Call& call_;
  Medium& medium_;
  Allocator& allocator_;
  std::array<std::vector<Range>, kSlotKindCount> slots_;  // Neighbours are joined.
  std::vector<NewObject> pages_;
  std::vector<Allocation> shared_;
  std::vector<Offset> shared_new_;
  std::vector<Range> other_stores_;
  bool is_kept_ = false;
};

}  // namespace pmfuse

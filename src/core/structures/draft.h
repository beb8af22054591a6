// One operation's changes to the structures, in the making.
//
// Code that edits a structure reads and sets links through a Draft. Nothing shows in either view
// until the draft is published, so an operation that runs out of space or meets damage just drops
// it. What remains is a Delta: all that the persister needs to repeat the change on the durable
// side. The persister can do so because each inode's durable view passes through the same states as
// its latest.
#pragma once

#include <span>

#include "core/alloc/allocator.h"
#include "core/structures/view.h"

namespace pmfuse {

struct Range {
  Offset offset;
  std::uint64_t bytes;
};

struct NewObject {
  Allocation allocation;
  // For data pages: whose they are.
  Offset inode;
  std::uint64_t page_index;
};

struct Delta {
  absl::InlinedVector<NewObject, 2> allocated;
  absl::InlinedVector<Range, 2> dirty;  // Stored but not flushed.
  LinkChanges links;
  absl::InlinedVector<Allocation, 2> freed;
};

// Bytes to be put in the pool. A null source means zeros.
struct Copy {
  Offset offset;
  const void* from;
  std::uint64_t bytes;
};
using Copies = absl::InlinedVector<Copy, 3>;

class Draft : public View {
 public:
  // Builds the changes in `delta`, which must be empty.
  Draft(const View& view, Allocator& allocator, Delta& delta)
      : View(view, delta.links), allocator_(allocator), delta_(delta) {}
  // Frees what was allocated, unless the draft was published.
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  // These throw OutOfSpace.
  Offset new_slot(PageKind kind);
  Offset new_node();  // All null.
  Allocation new_pages(std::uint64_t wanted, Offset inode, std::uint64_t page_index,
                       const Placement& placement);

  // For a whole extent that the caller has just claimed. It is freed if the draft is dropped.
  void add_extent(std::uint32_t extent) {
    delta_.allocated.push_back({Allocation::whole_extent(extent)});
  }

  void set(Offset link, Pointer first, std::uint64_t count = 1);
  // The object is reused only once this change is durable.
  void free(const Allocation& allocation);
  // For a whole extent, once for each run of the file in it, with no other such extent in between.
  void free_extent(std::uint32_t extent) {
    if (std::exchange(last_freed_extent_, extent) != extent) free(Allocation::whole_extent(extent));
  }
  void free_node(Offset node) { free({node, 1, lines_for(sizeof(PmTreeNode))}); }

  // File data is copied when the draft is published, so its source must last until then. A fill
  // goes where the durable view does not look; an overwrite changes bytes that both views show.
  void fill(const Copy& copy) {
    if (copy.bytes != 0) fills_.push_back(copy);
  }
  void overwrite(const Copy& copy) {
    if (copy.bytes != 0) overwrites_.push_back(copy);
  }
  const Copies& fills() const { return fills_; }
  const Copies& overwrites() const { return overwrites_; }
  // Copies at once, through the caches, and leaves the flush to the persister. This is also how a
  // new slot gets its content.
  void copy_cached(const Copy& copy);
  // The same for pages of data, which nobody has probed. The caller asks afterwards what is lost.
  void copy_data_cached(const Copy& copy);

  // Stores the latest word of each changed link. From here on the delta owns the new objects.
  void publish();

 private:
  bool is_in_new_slot(Offset link) const;

  Allocator& allocator_;
  Delta& delta_;
  Copies fills_;
  Copies overwrites_;
  std::uint32_t last_freed_extent_ = 0;
  bool published_ = false;
};

}  // namespace pmfuse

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

// A checksum that is to go beside a pointer, once that is durable (sums.h).
struct NewSum {
  Offset link;
  std::uint64_t latest;  // The link's latest word, if that holds the pointer.
  std::uint64_t sum;
};

struct Delta {
  absl::InlinedVector<NewObject, 2> allocated;
  absl::InlinedVector<Range, 2> dirty;  // Stored but not flushed.
  LinkChanges links;
  absl::InlinedVector<Allocation, 2> freed;
  absl::InlinedVector<NewSum, 1> sums;
};

// Bytes to be put in the pool. A null source means zeros.
struct Copy {
  Offset offset;
  const void* from;
  std::uint64_t bytes;
};
using Copies = absl::InlinedVector<Copy, 3>;

// What a draft does to the bytes [begin, end) of a file, from which their checksums follow.
struct Edit {
  enum Kind : std::uint8_t { kMove, kWrite, kShare };

  Kind kind;
  std::uint64_t begin;
  std::uint64_t end;
  const std::byte* from = nullptr;  // For kWrite. Null means zeros.
  Offset source_link = 0;           // For kShare: the first of the consecutive links to the pages.
};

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

  // Adds a pointer to the counts of durable pages: see mark_shared(). Dropping the draft undoes it.
  std::uint32_t share(const Allocation& pages);

  void set(Offset link, Pointer first, std::uint64_t count = 1);
  // False if readers will not see the sum until the record is durable.
  bool set_sum(Offset link, PageSum sum);
  // Nothing reaches such a link yet, so it is stored at once.
  bool is_in_new_slot(Offset link) const;
  void note(const Edit& edit) { edits_.push_back(edit); }
  std::span<const Edit> edits() const { return edits_; }
  // For what has been stored outside the draft, and must be durable before this change is.
  void depend_on(Range stored) { delta_.dirty.push_back(stored); }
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
  Allocator& allocator_;
  Delta& delta_;
  Copies fills_;
  Copies overwrites_;
  absl::InlinedVector<Edit, 3> edits_;
  std::vector<Allocation> shared_;
  std::uint32_t last_freed_extent_ = 0;
  bool published_ = false;
};

}  // namespace pmfuse

// The two accounts of space that fsck compares: the maps that the pool holds, and the maps that the
// pool should hold, built up in memory as the walk claims each object.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/scope.h"

namespace pmfuse {

// An object's place, and its share of the map word of its page.
struct SpaceClaim {
  Offset offset;
  std::uint64_t word;

  static SpaceClaim slot(Offset offset, PageKind kind) {
    return {offset, map_word(kind, slot_bit(kind, offset))};
  }
  static SpaceClaim inode(Offset offset) { return slot(offset, PageKind::kInodes); }
  static SpaceClaim node(Offset offset) { return slot(offset, lines_for(sizeof(PmTreeNode))); }
  static SpaceClaim entry(Offset offset, std::size_t name_bytes) {
    return slot(offset, lines_for(entry_bytes(name_bytes)));
  }
  static SpaceClaim data(Offset page, Offset inode, std::uint64_t page_index) {
    return {page, map_word(PageKind::kData, data_detail(inode, page_index))};
  }
  // One more link to the page.
  static SpaceClaim shared(Offset page) { return {page, shared_word(1)}; }

  PageKind kind() const { return kind_of(word); }
  bool is_part_of(std::uint64_t page_word) const {
    if (!has_slots(kind())) return page_word == word;
    return kind_of(page_word) == kind() && (page_word & word) == word;
  }
};

// What a whole extent holds: 2 MiB of one file.
struct FileChunk {
  Offset inode = 0;
  std::uint64_t number = 0;

  static FileChunk with_page(Offset inode, std::uint64_t index) {
    return {inode, index / kPagesPerExtent};
  }
  auto operator<=>(const FileChunk&) const = default;
};

// The bytes that a map word accounts for.
std::uint64_t bytes_in(std::uint64_t word);

// The count in a sound word of kShared, or else 0.
inline std::uint64_t links_in(std::uint64_t word) {
  return kind_of(word) == PageKind::kShared ? share_count_of(word) : 0;
}

// True if the first word of a map has a checksum, and `map` has another.
bool has_wrong_map_sum(std::uint64_t first_word, const void* map, std::uint32_t extent);

template <class Visit>
void for_each_slot(Offset page, std::uint64_t word, const Visit& visit) {
  for (std::uint64_t bits = detail_of(word); bits != 0; bits &= bits - 1) {
    visit(page + std::countr_zero(bits) * slot_bytes(kind_of(word)));
  }
}

// True if that is the index of an extent that could be a home.
inline bool can_be_coffer(const Pool& pool, std::uint64_t id) {
  return id < pool.extent_count() && !pool.table().is_pool_extent(id);
}
// True if the table says that the extent has no map. Its first page is then a file's to fill.
bool is_listed_as_whole(const Pool& pool, std::uint32_t extent);

// The coffer that the first word of an extent's map names, or kNoCoffer.
CofferId coffer_named_by_map(const Pool& pool, std::uint32_t extent);

// What the pool says about one coffer's space. Nothing here throws.
class StoredMaps {
 public:
  enum class Owner { kNobody, kCoffer, kUnknown };

  StoredMaps(const Pool& pool, CofferId coffer) : pool_(pool), coffer_(coffer) {}

  std::uint64_t load(Offset offset) const { return read_word(pool_, offset); }
  std::uint64_t word_for(Offset offset) const { return load(map_word_at(offset)); }
  bool has(SpaceClaim claim) const { return claim.is_part_of(word_for(claim.offset)); }
  // True if `word` describes objects that `page` may hold.
  bool is_well_formed(Offset page, std::uint64_t word) const;

  Owner owner(std::uint64_t extent) const;
  // A map without its header has been overwritten, so what it leaves out may still be in use.
  bool has_header(std::uint64_t extent) const {
    return without_map_sum(load(extent * kExtentBytes)) == map_word(PageKind::kMap, coffer_);
  }

 private:
  const Pool& pool_;
  const CofferId coffer_;
};

// The maps that the coffer should have. They take one page of memory for each extent that holds
// something.
class ClaimedMaps {
 public:
  using Map = std::array<std::uint64_t, kPagesPerExtent>;

  // Starts with the pages that every coffer reserves.
  explicit ClaimedMaps(CofferId coffer);

  // False if the space is taken, or is no slot. The pool must be able to hold the object.
  bool add(SpaceClaim claim);
  void remove(SpaceClaim claim);
  bool has(SpaceClaim claim) const { return claim.is_part_of(word_for(claim.offset)); }
  std::uint64_t word_for(Offset offset) const {
    const Map* map = map_of(offset / kExtentBytes);
    return map == nullptr ? 0 : (*map)[offset % kExtentBytes / kPageBytes];
  }
  // Null if nothing was ever claimed there.
  const Map* map_of(std::uint64_t extent) const {
    const auto map = maps_.find(extent);
    return map == maps_.end() ? nullptr : &map->second;
  }
  bool holds_objects(std::uint64_t extent) const;
  // The extents that have a map, in order.
  std::vector<std::uint32_t> extents() const;
  // Gives the extent a map, even if it stays empty.
  Map& open(std::uint64_t extent);

  // Claims an extent as whole, for that chunk. False if it has another use.
  bool add_to_whole(std::uint32_t extent, FileChunk user);
  bool is_whole(std::uint32_t extent) const { return whole_.contains(extent); }
  FileChunk user_of(std::uint32_t extent) const {
    return is_whole(extent) ? whole_.at(extent) : FileChunk();
  }
  std::vector<std::uint32_t> whole_extents() const;

 private:
  CofferId coffer_;
  std::unordered_map<std::uint64_t, Map> maps_;
  std::map<std::uint32_t, FileChunk> whole_;  // By extent.
};

}  // namespace pmfuse

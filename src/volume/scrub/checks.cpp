#include "volume/scrub/checks.h"

#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"
#include "core/structures/sums.h"
#include "core/structures/visitor.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

// What no lock keeps still can be seen in the middle of a change, but not this often in a row.
constexpr int kLooksMax = 4;

View durable_view(const FileSystem& fs) { return {fs.pool, kNoEpoch}; }

Allocation slot_at(Offset offset, std::uint64_t bytes) { return {offset, 1, lines_for(bytes)}; }

// Checks a directory's entries, or an inode's xattrs.
class IndexCheck final : TreeVisitor {
 public:
  IndexCheck(const FileSystem& fs, bool has_values)
      : TreeVisitor(durable_view(fs), OnDamage::kThrow), pool_(fs.pool), has_values_(has_values) {}

  // True if it has reached the end.
  bool check(Offset root_link, std::uint64_t& key, std::uint64_t entries_max) {
    entries_left_ = entries_max;
    next_key_ = key;
    const bool is_done = visit_index(root_link, key);
    key = next_key_;
    return is_done;
  }

 private:
  bool on_node(const TreePosition&, Offset node, std::uint64_t /*count*/) override {
    verify_marked(pool_.medium(), slot_at(node, sizeof(PmTreeNode)));
    return true;
  }

  bool on_entry(const TreePosition&, Offset entry, const EntryImage& image) override {
    verify_marked(pool_.medium(), slot_at(entry, entry_bytes(image.name.size())));
    const Pointer target = view().get(target_link_of(entry));
    if (has_values_) check_value(target.bits());
    next_key_ = image.key + 1;
    return --entries_left_ != 0;
  }

  void check_value(Offset value) const {
    const Medium& medium = pool_.medium();
    verify_marked(medium, slot_at(value, value_object_bytes(pool_.value(value).size())));
    pool_.for_each_value_page(value, [&](Offset page) { verify_marked(medium, {page, 1}); });
  }

  const Pool& pool_;
  const bool has_values_;
  std::uint64_t entries_left_ = 0;
  std::uint64_t next_key_ = 0;
};

void check_map_words(const FileSystem& fs, std::uint32_t extent) {
  const Offset map = extent * kExtentBytes;
  fs.pool.check_readable(map, kPageBytes);
  verify_map(fs.pool, extent, fs.health.is_read_only());
  for (Offset at = map + 8; at < map + kPageBytes; at += 8) {
    if (!is_valid_map_word(fs.pool.medium().load(at))) throw Damage{at, "bad allocation map"};
  }
}

// A page that is not shared names its place in its file, so two links to it cannot both pass.
void check_owner_of(const Medium& medium, const CachedInode& file, const Run& run) {
  for (std::uint64_t i = 0; i < run.count; ++i) {
    const Offset at = map_word_at(run.first.in_run(i).offset());
    const std::uint64_t word = medium.load(at);
    if (kind_of(word) == PageKind::kData &&
        detail_of(word) != data_detail(file.offset, run.index + i)) {
      throw Damage{at, "the map gives a data page to another file"};
    }
  }
}

}  // namespace

std::optional<Damage> find_damaged_superblock(const Medium& medium) {
  Damage damage{};
  for (int looks = 0; looks < kLooksMax; ++looks) {
    const Outcome<FoundSuperblock> found = find_superblock(medium);
    if (found && found->primary_is_sound && found->backup_is_sound) return std::nullopt;
    damage = {0, "the superblock is damaged"};
    if (found && found->primary_is_sound) {
      damage = {backup_superblock_at(found->superblock.size_bytes),
                "the backup superblock is damaged"};
    }
  }
  return damage;
}

void check_header(const FileSystem& fs) {
  fs.pool.check_readable(coffer_at(fs.id), sizeof(PmCoffer));
  for (Offset at = coffer_at(fs.id); at <= gate_link_at(fs.id); at += 8) fs.pool.unseal(at);
}

void check_extent(const FileSystem& fs, std::uint32_t extent) {
  fs.pool.check_readable(fs.pool.owner_word_at(extent), 8);
  // The extent may go back to the pool at any moment, and its map is then nobody's.
  for (int looks = 1; fs.pool.unseal(fs.pool.owner_word_at(extent)) == fs.id; ++looks) {
    try {
      return check_map_words(fs, extent);
    } catch (const Damage&) {
      if (looks == kLooksMax) throw;
    }
  }
}

void make_views_agree(FileSystem& fs, const CachedInode& inode) {
  if (!fs.persister.is_known_durable(inode.last_record) && !fs.persister.persist(inode.last_record))
    throw Damage(kMediumFailed);
}

void check_inode(const FileSystem& fs, const CachedInode& inode) {
  fs.pool.check_readable(inode.offset, kInodeBytes);
  // Nothing writes the attributes of an inode that has no name.
  if (inode.attributes().link_count != 0 &&
      fs.pool.inode(inode.offset).generation != inode.generation) {
    throw Damage{inode.offset, "an inode in use has been replaced"};
  }
  verify_marked(fs.pool.medium(), {inode.offset, 1, PageKind::kInodes});
  fs.pool.unseal(parent_link_of(inode.offset));
  std::uint64_t key = 0;
  IndexCheck(fs, /*has_values=*/true).check(xattr_link_of(inode.offset), key, UINT64_MAX);
}

bool check_entries(const FileSystem& fs, const CachedInode& directory, InodeCursor& cursor) {
  constexpr std::uint64_t kPieceEntries = 256;
  return IndexCheck(fs, /*has_values=*/false)
      .check(root_link_of(directory.offset), cursor.position, kPieceEntries);
}

FilePiece check_tree(const FileSystem& fs, const CachedInode& file, InodeCursor& cursor) {
  const Medium& medium = fs.pool.medium();
  FilePiece piece = next_piece(durable_view(fs), file, cursor, [&](Offset node) {
    verify_marked(medium, slot_at(node, sizeof(PmTreeNode)));
  });
  for (const Run& run : piece.runs) {
    if (run.is_in_whole_extent()) continue;
    verify_marked(medium, run.pages());
    if (!run.is_shared()) check_owner_of(medium, file, run);
  }
  return piece;
}

ReadBlocks read_blocks(const FileSystem& fs, const CachedInode& file,
                       std::span<const std::uint64_t> indexes) {
  const Medium& medium = fs.pool.medium();
  const View view = fs.view();
  Blocks blocks(view, file.offset, file.attributes());
  ReadBlocks read;
  for (const std::uint64_t index : indexes) {
    const Block block = blocks.at(index);
    if (block.data == 0) continue;
    read.bytes += block.bytes;
    read.lacks_sums |= block.sum(medium).bytes < block.bytes;
    try {
      // A block with no sum can still have a media error.
      if (!medium.probe(block.data, block.bytes))
        fs.pool.check_content(file.offset, block.data, block.bytes);
      if (file.attributes().is_checked()) verify_block(fs.pool, block);
    } catch (const LostData& lost) {
      read.bad.push_back({lost, {index * kPageBytes, index * kPageBytes + block.bytes}});
    }
  }
  return read;
}

}  // namespace pmfuse

// One inode, and what hangs from it.
#include <sys/stat.h>

#include "check/inspect/atlas.h"
#include "check/inspect/inspect.h"
#include "check/inspect/values.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

constexpr std::size_t kShownBytesMax = 64;

std::string_view type_name(unsigned tag) {
  static const std::map<unsigned, std::string_view> names = {
      {S_IFREG, "file"},        {S_IFDIR, "directory"}, {S_IFLNK, "symlink"},
      {S_IFIFO, "fifo"},        {S_IFSOCK, "socket"},   {S_IFCHR, "character device"},
      {S_IFBLK, "block device"}};
  const auto name = names.find(tag << 12);
  return name == names.end() ? "unknown" : name->second;
}

std::string start_of(std::string_view bytes) {
  return printable(bytes.substr(0, kShownBytesMax)) + (bytes.size() > kShownBytesMax ? "..." : "");
}

Json describe_attributes(const InodeImage& image) {
  const PmAttributes& attributes = image.twin.attributes;
  Json json = {{"generation", image.generation},
               {"type", type_name(attributes.mode >> 12)},
               {"mode", fmt::format("{:04o}", attributes.mode & ALLPERMS)},
               {"uid", attributes.uid},
               {"gid", attributes.gid},
               {"link_count", attributes.link_count},
               {"size", attributes.size_bytes},
               {"page_count", attributes.page_count},
               {"inline", (attributes.flags & PmAttributes::kInlineData) != 0},
               {"birth_time", time_text(image.birth_time)},
               {"access_time", time_text(attributes.access_time)},
               {"modify_time", time_text(attributes.modify_time)},
               {"change_time", time_text(attributes.change_time)}};
  if (S_ISCHR(attributes.mode) || S_ISBLK(attributes.mode)) json["device"] = attributes.device;
  if (const unsigned bits = attributes.flags & PmAttributes::kTemperature; bits != 0) {
    constexpr std::array kNames = {"", "hot", "warm", "cold"};
    json["temperature"] = kNames[bits >> std::countr_zero(PmAttributes::kTemperature)];
    json["temperature_is_hint"] = (attributes.flags & PmAttributes::kHinted) != 0;
  }
  if (is_gate(attributes)) json["gate_to_coffer"] = attributes.device;
  return json;
}

// The one place where the two views differ. A latest word counts only during its epoch.
Json describe_link(const Pool& pool, std::string_view name, Offset link) {
  const std::uint64_t durable = read_word(pool, link);
  const std::uint64_t latest = read_word(pool, link + offsetof(PmLink, latest));
  Json row = {{"link", name}, {"offset", link}};
  if (is_sealed(durable)) {
    row["durable_offset"] = Pointer(durable & kValueMask).offset();
    row["tag"] = Pointer(durable & kValueMask).tag();
  } else {
    row["damage"] = "bad pointer";
  }
  if (epoch_of(latest) != kNoEpoch) {
    row["latest_offset"] = Pointer(latest & kValueMask).offset();
    row["latest_epoch"] = epoch_of(latest);
  }
  return row;
}

// Lists nodes, and runs of data pages that are consecutive in the file and in the pool.
class TreeLister {
 public:
  TreeLister(const Pool& pool, Rows& rows) : pool_(pool), rows_(rows) {}

  void list(Offset link, const std::string& slots, std::optional<unsigned> height,
            std::uint64_t first_page) {
    try {
      const Pointer pointer(pool_.unseal(link));
      if (!pointer) return;
      const unsigned level = pointer.tag() == kUnwrittenTag ? 0 : pointer.tag();
      if (level > kTreeHeightMax || level != height.value_or(level))
        throw Damage{link, "wrong height"};
      if (level == 0) {
        pool_.checked(pointer.offset(), kPageBytes);
        return add_page(slots, pointer, first_page);
      }
      const Offset node = pool_.checked(pointer.offset(), sizeof(PmNode));
      if (!seen_.insert(node).second) throw Damage{link, "a node is used twice"};
      const std::uint64_t slot_pages = 1ULL << (level - 1) * PmNode::kBits;
      end_run();
      rows_.add([&] { return row(slots, "node", node, first_page, slot_pages * PmNode::kSlots); });
      for (std::uint64_t slot = 0; slot < PmNode::kSlots; ++slot) {
        list(slot_link_of(node, slot), slots_below(slots, slot), level - 1,
             first_page + slot * slot_pages);
      }
    } catch (const Damage& damage) {
      end_run();
      rows_.add([&] {
        return Json{{"slots", slots},
                    {"offset", damage.offset},
                    {"first_page", first_page},
                    {"damage", damage.what}};
      });
    }
  }

  void end_run() {
    if (run_.pages == 0) return;
    const char* kind = run_.first.tag() == kUnwrittenTag ? "unwritten" : "data";
    rows_.add(
        [&] { return row(run_.slots, kind, run_.first.offset(), run_.first_page, run_.pages); });
    run_.pages = 0;
  }

 private:
  static Json row(const std::string& slots, const char* kind, Offset offset,
                  std::uint64_t first_page, std::uint64_t pages) {
    return {{"slots", slots},
            {"kind", kind},
            {"offset", offset},
            {"first_page", first_page},
            {"pages", pages}};
  }

  void add_page(const std::string& slots, Pointer page, std::uint64_t index) {
    if (index != run_.first_page + run_.pages || page != run_.first.in_run(run_.pages)) end_run();
    if (run_.pages == 0) run_ = {slots, page, index};
    ++run_.pages;
  }

  const Pool& pool_;
  Rows& rows_;
  std::set<Offset> seen_;
  struct {
    std::string slots;
    Pointer first;
    std::uint64_t first_page = 0;
    std::uint64_t pages = 0;
  } run_;
};

// `describe_target` adds to an entry's row, and may throw Damage.
void add_index(const Pool& pool, Offset root_link, Rows& rows,
               absl::FunctionRef<void(Json&, Pointer)> describe_target) {
  for_each_index_item(pool, root_link, [&](const IndexItem& item) {
    rows.add([&] {
      Json row = {{"slots", item.slots}};
      if (item.entry || item.damage == nullptr) row["kind"] = item.entry ? "entry" : "node";
      row["offset"] = item.offset;
      try {
        if (item.entry) row["key"] = hex_text(item.entry->key);
        if (item.entry && item.damage == nullptr) describe_target(row, item.target);
      } catch (const Damage& damage) {
        row["damage"] = damage.what;
      }
      if (item.entry) row["name"] = printable(item.entry->name);
      if (item.damage != nullptr) row["damage"] = item.damage;
      return row;
    });
    return true;
  });
}

void add_content(Atlas& atlas, const Pool& pool, Offset inode, const PmAttributes& attributes,
                 std::uint64_t rows_max, Json& json) {
  Rows rows(rows_max);
  if (S_ISDIR(attributes.mode)) {
    add_index(pool, root_link_of(inode), rows, [&](Json& row, Pointer target) {
      row["inode"] = atlas.number_of(target.offset());
      row["type"] = type_name(target.tag());
      if (is_gate(pool.inode(target.offset()).twin.attributes)) row["type"] = "gate";
    });
    return rows.move_into(json, "index");
  }
  if ((attributes.flags & PmAttributes::kInlineData) != 0) {
    const auto* bytes =
        reinterpret_cast<const char*>(pool.medium().bytes_at(inline_data_of(inode)));
    json["inode"]["inline_data"] =
        start_of({bytes, std::min(attributes.size_bytes, PmInode::kInlineBytes)});
  }
  TreeLister lister(pool, rows);
  lister.list(root_link_of(inode), "", std::nullopt, 0);
  lister.end_run();
  rows.move_into(json, "tree");
}

void add_xattrs(const Pool& pool, Offset inode, const PmTwin& twin, std::uint64_t rows_max,
                Json& json) {
  Rows rows(rows_max);
  for_each_inline_xattr(twin.xattrs, twin.attributes.xattr_bytes, [&](auto name, auto value) {
    rows.add([&] {
      return Json{{"kind", "inline"},
                  {"size", value.size()},
                  {"value", start_of(value)},
                  {"name", printable(name)}};
    });
  });
  add_index(pool, xattr_link_of(inode), rows, [&](Json& row, Pointer target) {
    row["value_offset"] = target.bits();
    const std::string value = pool.value(target.bits());
    row["size"] = value.size();
    row["value"] = start_of(value);
  });
  rows.move_into(json, "xattrs");
}

Json describe_inode(Atlas& atlas, Offset inode, Offset gate, std::uint64_t rows_max) {
  const Pool pool = atlas.view_at(inode);
  const StoredMaps maps(pool, pool.coffer(), CofferMode::kAsync);
  Json json = {{"inode",
                {{"number", atlas.number_of(pool.checked(inode, kInodeBytes))},
                 {"offset", inode},
                 {"coffer", pool.coffer()},
                 {"allocated", maps.has(Claim::inode(inode)) &&
                                   maps.owner(extent_of(inode)) != StoredMaps::Owner::kNobody}}}};
  if (gate != 0) json["inode"]["gate_inode"] = atlas.number_of(gate);
  json["links"] = Json::array({describe_link(pool, "root", root_link_of(inode)),
                               describe_link(pool, "xattrs", xattr_link_of(inode)),
                               describe_link(pool, "parent", parent_link_of(inode))});
  const std::optional<RecoveredInode> found = recover_inode(pool, inode);
  if (!found) {
    json["inode"]["damage"] = "there is no sound inode here";
    return json;
  }
  json["inode"]["twin"] = found->twin;
  json["inode"].update(describe_attributes(found->image));
  if (found->source != RecoveredInode::Source::kIntact) {
    json["inode"]["damage"] = "bad inode; this is what a repair would make of it";
  }
  add_content(atlas, pool, inode, found->image.twin.attributes, rows_max, json);
  add_xattrs(pool, inode, found->image.twin, rows_max, json);
  return json;
}

}  // namespace

Outcome<Json> inspect_path(Medium& medium, std::string_view path, std::uint64_t rows_max) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  const Pool pool(medium, found.superblock);
  try {
    Atlas atlas(pool);
    atlas.recover();
    const auto [inode, gate] = PMFUSE_TRY(atlas.resolve(path));
    return Outcome<Json>(tl::in_place, describe_inode(atlas, inode, gate, rows_max));
  } catch (const Damage& damage) {
    return problem(EIO, fmt::format("the way to {} ends at offset {:#x}: {}; fsck.pmfuse -n tells "
                                    "whether the pool is damaged",
                                    printable(path), damage.offset, damage.what));
  }
}

}  // namespace pmfuse

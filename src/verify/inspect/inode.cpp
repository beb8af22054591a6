// Describing one inode: its attributes, its links, its tree or index, and its xattrs.
#include <sys/stat.h>

#include "format/dissolve.h"
#include "format/superblock.h"
#include "verify/fsck/reading/inode_recovery.h"
#include "verify/inspect/inspect.h"
#include "verify/inspect/offline_pool.h"
#include "verify/inspect/values.h"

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

std::string names_of_flags(unsigned flags) {
  static const std::map<unsigned, std::string_view> names = {
      {PmAttributes::kMapped, "mapped"},       {PmAttributes::kChecked, "checked"},
      {PmAttributes::kSnapshot, "snapshot"},   {PmAttributes::kSnapshotRoot, "snapshot-top"},
      {PmAttributes::kImmutable, "immutable"}, {PmAttributes::kAppendOnly, "append-only"},
      {PmAttributes::kNoDump, "nodump"},       {PmAttributes::kNoAtime, "noatime"}};
  std::string text;
  for (const auto& [flag, name] : names) {
    if ((flags & flag) != 0) text += fmt::format(" {}", name);
    flags &= ~flag;
  }
  if (flags != 0) text += " " + hex_text(flags);
  return text.substr(1);
}

// The CRC, and how many bytes it covers.
std::string sum_text(PageSum sum) { return fmt::format("{:08x}/{}", sum.crc, sum.bytes); }

Json describe_attributes(const InodeImage& image) {
  const PmAttributes& attributes = image.twin.attributes;
  Json json = {{"generation", image.generation},
               {"type", type_name(attributes.mode >> 12)},
               {"mode", fmt::format("{:04o}", attributes.mode & ALLPERMS)},
               {"uid", attributes.uid},
               {"gid", attributes.gid},
               {"link_count", attributes.link_count},
               {"size", attributes.size_bytes},
               {"page_count", std::uint64_t{attributes.page_count}},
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
  if (attributes.feature_flags != 0) json["flags"] = names_of_flags(attributes.feature_flags);
  if (is_gate(attributes)) json["gate_to_coffer"] = attributes.device;
  return json;
}

// A link is the one place where the two views differ. A latest word counts only during its epoch.
Json describe_link(const Pool& pool, std::string_view name, Offset link) {
  const std::uint64_t durable = read_word(pool, link);
  const std::uint64_t latest = read_word(pool, latest_word_at(link));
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
  if (const PageSum sum = PageSum::in(latest); sum.bytes != 0) row["sum"] = sum_text(sum);
  return row;
}

// Lists nodes, and runs of data pages that are consecutive in the file and in the pool, and have
// the same tag and count.
class TreeLister final : TreeVisitor {
 public:
  TreeLister(const Pool& pool, Rows& rows)
      : TreeVisitor(View(pool, kNoEpoch), OnDamage::kSkip), rows_(rows) {}

  void list(Offset root_link) {
    root_link_ = root_link;
    visit_file_tree(root_link);
    end_run();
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

  bool on_node(const TreePosition& at, Offset node, std::uint64_t count) override {
    end_run();
    nodes_.resize(at.slots.size());
    nodes_.push_back(node);
    rows_.add([&] { return row(slots_text(at), "node", node, at.first, count); });
    return true;
  }

  bool on_page(const TreePosition& at, Pointer page) override {
    const Pool& pool = view().pool();
    if (!pool.can_hold_page(page, at.first)) throw Damage{page.offset(), "bad pointer to a page"};
    if (pool.medium().is_lost(page.offset(), kPageBytes))
      throw Damage{page.offset(), "media error"};
    const bool has_map = (page.tag() & kWholeTag) == 0;
    const std::uint64_t count = has_map ? links_in(read_word(pool, map_word_at(page.offset()))) : 0;
    if (at.first != run_.first_page + run_.pages || page != run_.first.in_run(run_.pages) ||
        count != run_.share_count) {
      end_run();
    }
    const PageSum sum = (page.tag() & kUnwrittenTag) == 0 ? sum_at(at) : PageSum{};
    if (run_.pages == 0) run_ = {slots_text(at), page, at.first, count, sum};
    run_.summed_pages += sum.bytes != 0 ? 1 : 0;
    ++run_.pages;
    return true;
  }

  bool on_damage(const TreePosition& at, const Damage& damage) override {
    end_run();
    rows_.add([&] {
      return Json{{"slots", slots_text(at)},
                  {"offset", damage.offset},
                  {"first_page", at.first},
                  {"damage", damage.what}};
    });
    return true;
  }

  PageSum sum_at(const TreePosition& at) const {
    const Offset link =
        at.slots.empty() ? root_link_ : slot_link_of(nodes_[at.slots.size() - 1], at.slots.back());
    return PageSum::in(read_word(view().pool(), latest_word_at(link)));
  }

  void end_run() {
    if (run_.pages == 0) return;
    const char* kind = run_.first.tag() == kProvisionalTag       ? "provisional"
                       : (run_.first.tag() & kUnwrittenTag) != 0 ? "unwritten"
                                                                 : "data";
    rows_.add([&] {
      Json json = row(run_.slots, kind, run_.first.offset(), run_.first_page, run_.pages);
      if (run_.first.tag() == kSharedTag) json["shared"] = true;
      if (run_.share_count != 0) json["share_count"] = run_.share_count;
      if (run_.summed_pages != 0) json["summed_pages"] = run_.summed_pages;
      if (run_.first_sum.bytes != 0) json["first_sum"] = sum_text(run_.first_sum);
      return json;
    });
    run_.pages = 0;
  }

  Rows& rows_;
  Offset root_link_ = 0;
  std::vector<Offset> nodes_;  // From the root down to the last node that was met.
  struct {
    std::string slots;
    Pointer first;
    std::uint64_t first_page = 0;
    std::uint64_t share_count = 0;
    PageSum first_sum;
    std::uint64_t pages = 0;
    std::uint64_t summed_pages = 0;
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

void add_content(OfflinePool& offline, const Pool& pool, Offset inode,
                 const PmAttributes& attributes, std::uint64_t rows_max, Json& json) {
  Rows rows(rows_max);
  if (S_ISDIR(attributes.mode)) {
    add_index(pool, root_link_of(inode), rows, [&](Json& row, Pointer target) {
      row["inode"] = offline.number_of(target.offset());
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
  TreeLister(pool, rows).list(root_link_of(inode));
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

Json describe_inode(OfflinePool& offline, Offset inode, Offset gate, std::uint64_t rows_max) {
  const Pool pool = offline.view_at(inode);
  const StoredMaps maps(pool, pool.coffer());
  Json json = {{"inode",
                {{"number", offline.number_of(pool.checked(inode, kInodeBytes))},
                 {"offset", inode},
                 {"coffer", pool.coffer()},
                 {"allocated", maps.has(SpaceClaim::inode(inode)) &&
                                   maps.owner(extent_of(inode)) != StoredMaps::Owner::kNobody}}}};
  if (gate != 0) json["inode"]["gate_inode"] = offline.number_of(gate);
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
  add_content(offline, pool, inode, found->image.twin.attributes, rows_max, json);
  add_xattrs(pool, inode, found->image.twin, rows_max, json);
  return json;
}

}  // namespace

Outcome<Json> inspect_path(Medium& medium, std::string_view path, std::uint64_t rows_max) {
  PMFUSE_TRY(finish_dissolve(medium, /*read_only=*/true));
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  const Pool pool(medium, found.superblock);
  try {
    OfflinePool offline(pool);
    offline.recover();
    const auto [inode, gate] = PMFUSE_TRY(offline.resolve(path));
    return Outcome<Json>(tl::in_place, describe_inode(offline, inode, gate, rows_max));
  } catch (const Damage& damage) {
    return problem(EIO, fmt::format("the way to {} ends at offset {:#x}: {}; fsck.pmfuse -n tells "
                                    "whether the pool is damaged",
                                    printable(path), damage.offset, damage.what));
  }
}

}  // namespace pmfuse

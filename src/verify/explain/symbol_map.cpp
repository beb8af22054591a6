#include "verify/explain/symbol_map.h"

#include <sys/stat.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/structures/visitor.h"
#include "format/superblock.h"
#include "verify/explain/runner.h"
#include "verify/fsck/fsck.h"

namespace pmfuse::explain {
namespace {

constexpr unsigned kDirectoryTag = S_IFDIR >> 12;

std::vector<Field> inode_fields(Offset inode) {
  return {{inode, 8, "selector"},
          {root_link_of(inode), sizeof(PmLink), "root", true},
          {xattr_link_of(inode), sizeof(PmLink), "xattrs", true},
          {parent_link_of(inode), sizeof(PmLink), "parent", true},
          {twin_at(inode, 0), sizeof(PmTwin), "twins[0]"},
          {twin_at(inode, 1), sizeof(PmTwin), "twins[1]"},
          {inline_data_of(inode), PmInode::kInlineBytes, "inline_data"}};
}

// The part of an object that a range overlaps.
std::string name_of_part(const Object& object, Offset begin, Offset end) {
  if (object.kind == ObjectKind::kMap)
    return fmt::format("map[{}..{}]", (begin - object.offset) / 8, (end - object.offset) / 8 - 1);
  const std::vector<Field> fields = fields_of(object);
  std::vector<std::string> names;
  for (const Field& field : fields) {
    if (field.offset < end && begin < field.offset + field.bytes) names.push_back(field.name);
  }
  if (names.empty() || names.size() == fields.size()) return object.name;
  if (names.size() == 1) return object.name + "." + names[0];
  if (object.kind == ObjectKind::kInode && end <= twin_at(object.offset, 0))
    return object.name + ".header";
  return fmt::format("{}.{}..{}", object.name, names.front(), names.back());
}

}  // namespace

std::string_view name_of(ObjectKind kind) {
  constexpr std::array kNames = {"inode", "entry", "node", "page", "value", "map", "intent"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::vector<Field> fields_of(const Object& object) {
  const Offset at = object.offset;
  if (object.kind == ObjectKind::kInode) return inode_fields(at);
  if (object.kind == ObjectKind::kEntry) {
    return {{next_link_of(at), sizeof(PmLink), "next", true},
            {target_link_of(at), sizeof(PmLink), "target", true},
            {at + offsetof(PmEntry, key), object.bytes - offsetof(PmEntry, key), "name"}};
  }
  if (object.kind != ObjectKind::kNode) return {{at, object.bytes}};
  std::vector<Field> slots;
  for (std::uint64_t i = 0; i < PmTreeNode::kSlots; ++i)
    slots.push_back({slot_link_of(at, i), sizeof(PmLink), fmt::format("slots[{}]", i), true});
  return slots;
}

std::optional<Pointer> follow(const Medium& medium, Offset link, Epoch epoch) {
  const std::uint64_t latest = medium.load(latest_word_at(link));
  if (epoch != kNoEpoch && epoch_of(latest) == epoch) return Pointer(latest & kValueMask);
  const std::uint64_t durable = medium.load(link);
  return is_sealed(durable) ? std::optional(Pointer(durable & kValueMask)) : std::nullopt;
}

// Names the objects that hang from one inode.
class SymbolMap::Namer final : TreeVisitor {
 public:
  Namer(SymbolMap& symbols, std::string path)
      : TreeVisitor(View(symbols.pool_, symbols.epoch_), OnDamage::kSkip),
        symbols_(symbols),
        path_(std::move(path)) {}

  void name_inode(Pointer inode) {
    symbols_.add(ObjectKind::kInode, inode.offset(), kInodeBytes, short_name(path_));
    if (inode.tag() == kDirectoryTag) {
      visit_index(root_link_of(inode.offset()));
    } else {
      visit_file_tree(root_link_of(inode.offset()));
    }
    is_in_xattrs_ = true;
    visit_index(xattr_link_of(inode.offset()));
  }

 private:
  bool on_node(const TreePosition&, Offset node, std::uint64_t /*count*/) override {
    symbols_.add(ObjectKind::kNode, node, sizeof(PmTreeNode), short_name(path_));
    return true;
  }

  bool on_page(const TreePosition& at, Pointer page) override {
    symbols_.add(ObjectKind::kPage, page.offset(), kPageBytes,
                 fmt::format("{},{}", short_name(path_), at.first));
    return true;
  }

  bool on_entry(const TreePosition&, Offset entry, const EntryImage& image) override {
    const std::string path = is_in_xattrs_  ? fmt::format("{}:{}", path_, image.name)
                             : path_ == "/" ? std::string(image.name)
                                            : fmt::format("{}/{}", path_, image.name);
    symbols_.add(ObjectKind::kEntry, entry, slot_bytes(lines_for(entry_bytes(image.name.size()))),
                 short_name(path));
    const Pointer target = view().get(target_link_of(entry));
    if (is_in_xattrs_) {
      const std::uint32_t size_bytes = view().pool().value_bytes(target.offset());
      symbols_.add(ObjectKind::kValue, target.offset(),
                   slot_bytes(lines_for(value_object_bytes(size_bytes))), short_name(path));
    } else {
      Namer(symbols_, path).name_inode(target);
    }
    return true;
  }

  SymbolMap& symbols_;
  const std::string path_;
  bool is_in_xattrs_ = false;
};

// Pool only reads, but hands its medium on to callers that write, so it asks for a mutable one.
SymbolMap::SymbolMap(const Medium& medium)
    : pool_(const_cast<Medium&>(medium), find_superblock(medium).value().superblock),
      epoch_(static_cast<Epoch>(medium.load(epoch_at(kCoffer)) & kValueMask)) {
  name_new_objects();
  add(ObjectKind::kMap, kCoffer * kExtentBytes, kPageBytes, "");
  add(ObjectKind::kIntent, intent_at(kCoffer, 0), sizeof(PmIntent), "");
}

void SymbolMap::name_new_objects() {
  Namer(*this, "/").name_inode(Pointer(root_inode_at(kCoffer), kDirectoryTag));
}

void SymbolMap::add(ObjectKind kind, Offset offset, std::uint64_t bytes, std::string_view of) {
  if (objects_.contains(offset)) return;
  std::string name(explain::name_of(kind));
  if (!of.empty()) name += fmt::format("({})", of);
  if (const int uses = ++uses_of_name_[name]; uses > 1) name += fmt::format("#{}", uses);
  objects_[offset] = {next_id_++, kind, offset, bytes, name};
}

void SymbolMap::forget(Offset offset, std::uint64_t bytes) {
  objects_.erase(objects_.lower_bound(offset), objects_.lower_bound(offset + bytes));
}

const Object* SymbolMap::object_at(Offset offset) const {
  const auto after = objects_.upper_bound(offset);
  if (after == objects_.begin()) return nullptr;
  const Object& object = std::prev(after)->second;
  return offset < object.offset + object.bytes ? &object : nullptr;
}

std::string SymbolMap::name_of(Pointer pointer) const {
  if (!pointer) return "null";
  const Object* const object = object_at(pointer.offset());
  return object != nullptr ? object->name : fmt::format("{:#x}", pointer.offset());
}

std::string SymbolMap::name_of(Offset offset, std::uint64_t bytes) const {
  std::vector<std::string> names;
  for (const auto& [at, object] : objects_) {
    if (at < offset + bytes && offset < at + object.bytes)
      names.push_back(name_of_part(object, offset, offset + bytes));
  }
  if (!names.empty()) return listed(names);
  if (offset / kPageBytes == kPoolStateOffset / kPageBytes) return "pool state";
  if (offset / kPageBytes == coffer_at(kCoffer) / kPageBytes) return "coffer header";
  return fmt::format("{:#x}", offset);
}

std::string short_name(std::string_view bytes) {
  constexpr std::size_t kEndBytes = 12;
  if (bytes.size() <= 2 * kEndBytes + 3) return printable(bytes);
  // Steps back to the start of a UTF-8 character.
  const auto whole = [&](std::size_t at) {
    for (int i = 0; i < 3 && (bytes[at] & 0xc0) == 0x80; ++i) --at;
    return at;
  };
  return printable(bytes.substr(0, whole(kEndBytes))) + "..." +
         printable(bytes.substr(whole(bytes.size() - kEndBytes)));
}

std::string_view name_in_entry(const Medium& medium, Offset entry) {
  const auto* const chars = reinterpret_cast<const char*>(medium.bytes_at(entry));
  return {chars + offsetof(PmEntry, name),
          static_cast<std::uint8_t>(chars[offsetof(PmEntry, name_bytes)])};
}

std::string listed(const std::vector<std::string>& names) {
  if (names.size() <= 4) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{}, {} ... {}", names[0], names[1], names.back());
}

}  // namespace pmfuse::explain

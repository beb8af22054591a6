#include "volume/snapshot/tree_copy.h"

#include "base/memory.h"
#include "core/structures/xattrs.h"
#include "format/checksum.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kInodesPerReport = 1024;
// About as long as a chain gets in a directory that grows a name at a time.
constexpr std::size_t kChainNamesMax = 8;
// So many names are fetched into the cache at once, and are still there when they are used.
constexpr std::size_t kPrefetchedNamesMax = 256;

// The entries of a large directory lie all over the medium, and each would cost a cache miss.
void prefetch_children(const View& view, Offset node) {
  for (std::uint64_t slot = 0; slot < PmTreeNode::kSlots; ++slot) {
    const Offset child = view.get(slot_link_of(node, slot)).offset();
    if (child < view.pool().size_bytes()) __builtin_prefetch(view.pool().medium().bytes_at(child));
  }
}

}  // namespace

TreeCopy::TreeCopy(Call& call, Offset source, Offset parent, const SnapshotHooks& hooks)
    : call_(call),
      from_(call.fs),
      pool_(call.fs.pool),
      view_(call.fs.view()),
      hooks_(hooks),
      change_(call),
      content_(view_, view_, change_, summary_) {
  directories_.push_back({source, new_inode(call.fs.now()), parent, nullptr, {}});
}

TreeCopy::TreeCopy(Call& call, const FileSystem& from, Offset source,
                   std::function<bool(Offset)> has_several_links, const SnapshotHooks& hooks)
    : call_(call),
      from_(from),
      pool_(from.pool),
      view_(from.view()),
      has_several_links_(std::move(has_several_links)),
      hooks_(hooks),
      change_(call),
      content_(view_, call.fs.view(), change_, summary_) {
  const Offset root = call.fs.root();
  const std::uint64_t birth_time = pool_.inode(source).birth_time;
  change_.edit([&](Draft& draft) {
    initialise_inode(draft, root, call.coordination.start_inode(root), birth_time);
  });
  change_.depend_on({root, kInodeBytes});
  directories_.push_back({source, root, root, nullptr, {}});
}

SnapshotSummary TreeCopy::build() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (std::size_t done = 0; done < directories_.size(); ++done) copy_directory(directories_[done]);
  std::ranges::sort(summary_.nested_coffers);
  return std::move(summary_);
}

void TreeCopy::copy_directory(const Directory& directory) {
  const std::size_t known = directories_.size();
  copy_children(directory);

  PmTwin twin = pool_.inode(directory.source).twin;
  PmAttributes& attributes = twin.attributes;
  attributes.link_count = static_cast<std::uint32_t>(2 + directories_.size() - known);
  if (is_snapshot() && directory.above == nullptr)
    attributes.feature_flags |= PmAttributes::kSnapshotRoot;
  const bool is_gate = (attributes.flags & PmAttributes::kMountPoint) != 0;
  if (is_gate && !is_snapshot()) gates_.push_back({directory.copy, attributes.device});
  if (is_gate && is_snapshot()) {
    attributes.flags ^= PmAttributes::kMountPoint;
    attributes.device = 0;
    summary_.nested_coffers.push_back(path_of(directory));
  }
  pool_.medium().store(parent_link_of(directory.copy), seal(directory.parent));
  finish_inode(directory.source, directory.copy, twin);
}

void TreeCopy::copy_children(const Directory& directory) {
  names_.clear();
  const auto note = [&](const NameIndex::Entry& entry) {
    names_.push_back({entry.name, entry.target});
    return true;
  };
  NameIndex(root_link_of(directory.source)).scan(view_, 0, note, [&](Offset node) {
    prefetch_children(view_, node);
  });
  // In the order of the medium, a large directory costs few cache misses.
  std::ranges::sort(names_, {}, [](const Name& name) { return name.target.bits(); });
  const Offset index = root_link_of(directory.copy);
  for (Name& name : names_) {
    name.target = copy_child(directory, name);
    name.key = name_key(name.text, pool_.superblock().hash_seed, index);
  }
  std::erase_if(names_, [](const Name& name) { return !name.target; });

  // Keys depend on the directory, so the source's index is no model for the copy's.
  std::ranges::sort(names_, {}, &Name::key);
  if (std::ranges::adjacent_find(names_, {}, &Name::key) != names_.end())
    throw CallAborted{EOVERFLOW};
  build_index(index, index, names_, 0);
}

// Null for an earlier snapshot in a snapshot. A directory is only queued.
Pointer TreeCopy::copy_child(const Directory& directory, const Name& name) {
  const Offset source = name.target.offset();
  const InodeImage image = pool_.inode(source);
  const PmAttributes& attributes = image.twin.attributes;
  if (attributes.mode >> 12 != name.target.tag() || attributes.link_count == 0)
    throw Damage{source, "a name points to no such inode"};
  if (!S_ISDIR(attributes.mode)) return Pointer(copy_file(source, image), name.target.tag());

  if (is_snapshot() && (attributes.feature_flags & PmAttributes::kSnapshotRoot) != 0) return {};
  if (source == directories_.front().source || from_.parent_of(source) != directory.source)
    throw Damage{source, "a directory has another parent"};
  const Offset copy = new_inode(image.birth_time);
  directories_.push_back({source, copy, directory.copy, &directory, name.text});
  return Pointer(copy, name.target.tag());
}

// A link count is of the names inside the copy.
Offset TreeCopy::copy_file(Offset source, const InodeImage& image) {
  const bool has_other_names = image.twin.attributes.link_count > 1;
  if (const auto known = has_other_names ? copies_.find(source) : copies_.end();
      known != copies_.end()) {
    InodeState state = state_of(call_.fs.pool.inode(known->second).twin);
    ++state.attributes.link_count;
    write_twin(pool_.medium(), known->second, state, /*is_new=*/true);
    return known->second;
  }
  const Offset copy = new_inode(image.birth_time);
  if (has_other_names) copies_.emplace(source, copy);
  PmTwin twin = image.twin;
  twin.attributes.link_count = 1;
  twin.attributes.page_count =
      is_snapshot() ? content_.add(source, image.twin.attributes, copy,
                                   hooks_.parts_to_copy(pool_.ino_of(source)))
                    : content_.transfer(source, twin.attributes, copy, has_several_links_,
                                        [&] { check_may_go_on(); });
  twin.attributes.feature_flags &= ~PmAttributes::kMapped;
  if (is_snapshot() && S_ISREG(twin.attributes.mode))
    twin.attributes.device = 0;  // It has no reserved space.
  finish_inode(source, copy, twin);
  return copy;
}

// Hangs the names, which are in key order, from a link that has `depth` nodes above it.
void TreeCopy::build_index(Offset root_link, Offset link, std::span<const Name> names, int depth) {
  if (names.size() <= kChainNamesMax) {
    return change_.edit([&](Draft& draft) {
      for (; !names.empty(); names = names.first(names.size() - 1)) {
        const Name& last = names.back();
        NameIndex(root_link).put(draft, {.name = last.text, .key = last.key, .link = link},
                                 last.target);
      }
    });
  }
  if (names.size() <= kPrefetchedNamesMax) {
    for (const Name& name : names) __builtin_prefetch(name.text.data());
  }
  Offset node = 0;
  change_.edit([&](Draft& draft) {
    node = draft.new_node();
    draft.set(link, Pointer(node, kIndexNodeTag));
  });
  const auto slot_of = [&](const Name& name) {
    return (name.key >> (kKeyBits - (depth + 1) * PmTreeNode::kBits)) % PmTreeNode::kSlots;
  };
  while (!names.empty()) {
    const std::uint64_t slot = slot_of(names.front());
    const std::span group(names.begin(), std::ranges::upper_bound(names, slot, {}, slot_of));
    build_index(root_link, slot_link_of(node, slot), group, depth + 1);
    names = names.subspan(group.size());
  }
}

void TreeCopy::check_may_go_on() const {
  if (hooks_.gives_up(summary_.inodes)) throw CallAborted{EINTR};
  if (is_memory_short()) throw CallAborted{ENOMEM};
}

Offset TreeCopy::new_inode(std::uint64_t birth_time) {
  if (summary_.inodes % kInodesPerReport == 0) check_may_go_on();
  ++summary_.inodes;
  Offset inode = 0;
  change_.edit([&](Draft& draft) {
    inode = draft.new_slot(PageKind::kInodes);
    initialise_inode(draft, inode, call_.coordination.start_inode(inode), birth_time);
  });
  return inode;
}

// Copies the xattrs that are not in the twin, and writes that.
void TreeCopy::finish_inode(Offset source, Offset copy, const PmTwin& twin) {
  InodeState state = state_of(twin);
  if (is_snapshot()) state.attributes.feature_flags |= PmAttributes::kSnapshot;
  NameIndex(xattr_link_of(source)).scan(view_, 0, [&](const NameIndex::Entry& entry) {
    const std::string value = pool_.value(entry.target.bits());
    change_.edit([&](Draft& draft) { Xattrs(copy).set(draft, state, entry.name, value); });
    return true;
  });
  write_twin(pool_.medium(), copy, state, /*is_new=*/true);
}

std::string TreeCopy::path_of(const Directory& directory) {
  std::vector<std::string_view> names;
  for (const Directory* at = &directory; at->above != nullptr; at = at->above)
    names.push_back(at->name);
  std::string path;
  for (; !names.empty(); names.pop_back()) (path += '/') += names.back();
  return path;
}

}  // namespace pmfuse

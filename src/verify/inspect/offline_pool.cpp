#include "verify/inspect/offline_pool.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "verify/fsck/checking/home_state.h"
#include "verify/fsck/reading/inode_recovery.h"

namespace pmfuse {
namespace {

class IndexLister final : public TreeVisitor {
 public:
  IndexLister(const Pool& pool, absl::FunctionRef<bool(const IndexItem&)> visit)
      : TreeVisitor(View(pool, kNoEpoch), OnDamage::kSkip), visit_(visit) {}

 private:
  bool on_node(const TreePosition& at, Offset node, std::uint64_t /*count*/) override {
    return visit_({slots_text(at), node});
  }

  bool on_entry(const TreePosition& at, Offset entry, const EntryImage& image) override {
    IndexItem item{slots_text(at), entry, image};
    const std::uint64_t target = read_word(view().pool(), target_link_of(entry));
    if (is_sealed(target)) {
      item.target = Pointer(target & kValueMask);
    } else {
      item.damage = "bad pointer to the target";
    }
    return visit_(item);
  }

  bool on_damage(const TreePosition& at, const Damage& damage) override {
    return visit_({.slots = slots_text(at), .offset = damage.offset, .damage = damage.what});
  }

  const absl::FunctionRef<bool(const IndexItem&)> visit_;
};

std::string_view take_name(std::string_view& path) {
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), name.size() + 1));
  return name;
}

}  // namespace

std::string slots_text(const TreePosition& at) {
  return fmt::format("{}", fmt::join(at.slots, "."));
}

void for_each_index_item(const Pool& pool, Offset root_link,
                         absl::FunctionRef<bool(const IndexItem&)> visit) {
  IndexLister(pool, visit).visit_index(root_link);
}

OfflinePool::OfflinePool(const Pool& pool) : pool_(pool), ownership_(pool) {
  for (const CofferId id : ownership_.named_coffers()) {
    const bool is_free = read_owner_word(pool, id) == seal(kFreeExtent);
    if (id == pool.root_coffer() || (ownership_.owner_at(coffer_at(id)) == id && !is_free)) {
      coffers_.push_back(id);
    }
  }
}

void OfflinePool::recover() {
  for (const CofferId id : coffers_) replay_intents(ownership_.open_scope(id), /*may_write=*/false);
}

Pool OfflinePool::view_at(Offset offset) {
  const CofferId id = ownership_.owner_at(offset);
  if (!std::ranges::binary_search(coffers_, id)) throw Damage{offset, "no coffer has that extent"};
  return ownership_.open_scope(id).pool;
}

std::uint64_t OfflinePool::number_of(Offset inode) const {
  return inode == root_inode_at(pool_.root_coffer()) ? 1 : inode / kInodeBytes;
}

Outcome<Offset> OfflinePool::look_up(Offset directory, std::string_view name) {
  const Pool view = view_at(directory);
  if (!S_ISDIR(view.inode(directory).twin.attributes.mode)) {
    return problem(ENOTDIR, fmt::format("what comes before '{}' is no directory", printable(name)));
  }
  if (name == "..") {
    const CofferId id = view.coffer();
    const bool is_behind_gate = directory == root_inode_at(id) && id != pool_.root_coffer();
    const Offset named = is_behind_gate ? Offset(pool_.unseal(gate_link_at(id))) : directory;
    return pool_.unseal(parent_link_of(pool_.checked(named, kInodeBytes)));
  }
  std::optional<Damage> damage;
  std::optional<Pointer> target;
  for_each_index_item(view, root_link_of(directory), [&](const IndexItem& item) {
    if (item.damage != nullptr) damage = Damage{item.offset, item.damage};
    if (item.damage == nullptr && item.entry && item.entry->name == name) target = item.target;
    return !target;
  });
  if (target) return view.checked(target->offset(), kInodeBytes);
  if (damage) throw Damage(*damage);
  return problem(ENOENT, fmt::format("there is no '{}'; a path starts at the pool's root, not at a "
                                     "mount point",
                                     printable(name)));
}

Outcome<std::pair<Offset, Offset>> OfflinePool::resolve(std::string_view path) {
  Offset inode = root_inode_at(pool_.root_coffer());
  Offset gate = 0;
  const auto cross = [&] {
    const std::optional<RecoveredInode> found = read_inode(pool_, inode);
    if (!found || !is_gate(found->image.twin.attributes)) return;
    const CofferId child = found->image.twin.attributes.device;
    // A gate that leads to no coffer is not crossed, so that the gate itself is shown.
    if (std::ranges::binary_search(coffers_, child))
      gate = std::exchange(inode, root_inode_at(child));
  };
  if (path.starts_with('#')) {
    const std::string_view digits = take_name(path).substr(1);
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc() || end != digits.end() || number == 0 ||
        number >= pool_.size_bytes() / kInodeBytes) {
      return problem(EINVAL, fmt::format("'{0}' is not an inode number of this pool; for a file of "
                                         "that name, write /#{0}",
                                         printable(digits)));
    }
    if (number != 1) inode = number * kInodeBytes;
  }
  while (!path.empty()) {
    const std::string_view name = take_name(path);
    if (name.empty() || name == ".") continue;
    cross();
    inode = PMFUSE_TRY(look_up(inode, name));
    gate = 0;
    cross();
  }
  return std::pair(inode, gate);
}

std::string OfflinePool::path_of_directory(Offset inode) {
  std::string path;
  try {
    for (std::set<Offset> seen; seen.insert(inode).second && path.size() < PATH_MAX;) {
      const CofferId id = view_at(inode).coffer();
      if (inode == root_inode_at(pool_.root_coffer())) return path.empty() ? "/" : path;
      const Offset named =
          inode == root_inode_at(id) ? Offset(pool_.unseal(gate_link_at(id))) : inode;
      const Pool view = view_at(named);
      const Offset parent =
          view.checked(view.unseal(parent_link_of(view.checked(named, kInodeBytes))), kInodeBytes);
      std::string_view name;
      for_each_index_item(view, root_link_of(parent), [&](const IndexItem& item) {
        if (item.entry && item.target.offset() == named) name = item.entry->name;
        return name.empty();
      });
      if (name.empty()) break;
      path.insert(0, "/" + std::string(name));
      inode = parent;
    }
  } catch (const Damage&) {
    // Damage hides the rest of the way up, so the path starts at this inode.
  }
  return fmt::format("#{}{}", number_of(inode), path);
}

}  // namespace pmfuse

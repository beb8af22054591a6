// Adoption into lost+found. New objects are written, then allocated, then linked, so a power cut
// leaves orphans that the next run adopts. The next check corrects parents and link counts.
//
// Orphan data becomes a sparse file of its own rather than going back into its old one: without the
// tree, nothing says whether a page was ever written, so the page may hold another user's old
// bytes.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/fs/flags.h"
#include "format/checksum.h"
#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/inode_recovery.h"
#include "verify/fsck/repairing/index_builder.h"
#include "verify/fsck/repairing/repair.h"

namespace pmfuse {
namespace {

constexpr std::string_view kLostFound = "lost+found";

// A directory that gains entries.
class Destination {
 public:
  Destination(Editor& editor, Offset inode) : editor_(editor), index_(root_link_of(inode)) {
    for (const IndexEntry& entry : list_index(editor.pool(), index_).entries) {
      entries_[entry.key] = entry.offset;
    }
  }

  // What a name points to, or null.
  Pointer find(std::string_view name) const {
    const auto entry = entries_.find(key_of(name));
    if (entry == entries_.end()) return {};
    return Pointer(editor_.pool().unseal(target_link_of(entry->second)));
  }

  // Returns the name that the entry got, or nothing if the pool is full.
  std::optional<std::string> add(const std::string& wanted, Pointer target) {
    // An entry lives in the smallest slot that holds it. If only larger slots are free, as when a
    // long name was destroyed in a full pool, the name is padded to suit one.
    for (std::uint64_t bytes = kLineBytes; bytes <= sizeof(PmTreeNode); bytes *= 2) {
      const std::size_t length_min = bytes == kLineBytes ? 0 : bytes / 2 + 1 - entry_bytes(0);
      const std::string name = unused_name(wanted, length_min);
      if (const std::optional<Offset> entry =
              editor_.allocate(lines_for(entry_bytes(name.size())))) {
        const PmEntry head{.target = {seal(target.bits())},
                           .key = key_of(name),
                           .name_bytes = static_cast<std::uint8_t>(name.size())};
        editor_.write(*entry, &head, offsetof(PmEntry, name));
        editor_.write(*entry + offsetof(PmEntry, name), name.data(), name.size());
        entries_[head.key] = *entry;
        added_.push_back({head.key, *entry});
        return name;
      }
    }
    return std::nullopt;
  }

  bool has_additions() const { return !added_.empty(); }
  void plan_links(IndexBuilder& builder) const { builder.add(index_, added_); }

 private:
  std::uint64_t key_of(std::string_view name) const {
    return name_key(name, editor_.pool().superblock().hash_seed, index_);
  }

  std::string unused_name(const std::string& wanted, std::size_t length_min) const {
    for (unsigned attempt = 0;; ++attempt) {
      std::string name = attempt == 0 ? wanted : fmt::format("{}.{}", wanted, attempt);
      if (name.size() < length_min) name.resize(length_min, '_');
      if (!entries_.contains(key_of(name))) return name;
    }
  }

  Editor& editor_;
  const Offset index_;
  std::map<std::uint64_t, Offset> entries_;  // By key.
  std::vector<IndexEntry> added_;
};

Pointer target_for(Offset inode, std::uint32_t mode) { return Pointer(inode, mode >> 12); }

void write_inode(Editor& editor, Offset inode, const InodeEdit& edit, Pointer root,
                 Pointer parent) {
  const PmInode blank{.root = {seal(root.bits())}, .parent = {seal(parent.bits())}};
  editor.write(inode, &blank, sizeof blank);
  editor.write_twin(inode, edit);
  editor.select_twin(inode, edit);
}

// Finds or makes lost+found. Returns its inode and name, or nothing if there is no room for it.
std::optional<std::pair<Offset, std::string>> open_lost_found(Editor& editor, Offset root,
                                                              Destination& top) {
  std::string name(kLostFound);
  for (unsigned attempt = 1; const Pointer existing = top.find(name); ++attempt) {
    const PmAttributes attributes = editor.pool().inode(existing.offset()).twin.attributes;
    // What is adopted has lost the directories that guarded it, and anyone may have made this
    // lost+found. So only a private one is used.
    const bool is_private = (attributes.uid == geteuid() || attributes.uid == 0) &&
                            (attributes.mode & (S_IRWXG | S_IRWXO)) == 0;
    if (S_ISDIR(attributes.mode) && !is_gate(attributes) && is_private &&
        !is_in_snapshot(attributes.feature_flags))
      return {{existing.offset(), name}};
    name = fmt::format("{}.{}", kLostFound, attempt);
  }
  const std::optional<Offset> inode = editor.allocate(PageKind::kInodes);
  if (!inode) return std::nullopt;
  const std::optional<std::string> given = top.add(name, target_for(*inode, S_IFDIR));
  if (!given) return std::nullopt;
  write_inode(editor, *inode, editor.new_inode(S_IFDIR | 0700), {}, Pointer(root));
  return {{*inode, *given}};
}

// Nothing if the pool is full. `taken` collects the nodes either way.
std::optional<Pointer> build_tree(Editor& editor, std::span<const DataPage> pages, unsigned height,
                                  std::vector<SpaceClaim>& taken) {
  if (height == 0) return Pointer(pages.front().offset, pages.front().tag);
  const std::optional<Offset> offset = editor.allocate(lines_for(sizeof(PmTreeNode)));
  if (!offset) return std::nullopt;
  taken.push_back(SpaceClaim::node(*offset));
  const auto slot_of = [&](const DataPage& page) {
    return (page.index >> (height - 1) * PmTreeNode::kBits) % PmTreeNode::kSlots;
  };
  PmTreeNode node{};
  while (!pages.empty()) {
    std::size_t count = 1;
    while (count < pages.size() && slot_of(pages[count]) == slot_of(pages[0])) ++count;
    const std::optional<Pointer> child = build_tree(editor, pages.first(count), height - 1, taken);
    if (!child) return std::nullopt;
    node.slots[slot_of(pages[0])].durable = seal(child->bits());
    pages = pages.subspan(count);
  }
  editor.write(*offset, &node, sizeof node);
  return Pointer(*offset, height);
}

// Sorts the pages by index. Of several with one index, all but the first move to the end.
void arrange(std::vector<DataPage>& pages) {
  std::sort(pages.begin(), pages.end());
  std::uint64_t end = pages.back().index + 1;
  for (std::size_t i = pages.size() - 1; i > 0; --i) {
    if (pages[i].index == pages[i - 1].index) pages[i].index = end++;
  }
  std::sort(pages.begin(), pages.end());
}

// False if the pool is full. `taken` collects the copies either way.
bool copy_kept_pages(Editor& editor, std::span<DataPage> pages, std::vector<SpaceClaim>& taken) {
  for (DataPage& page : pages) {
    if (!page.needs_copy) continue;
    const std::optional<Offset> copy = editor.allocate(PageKind::kData);
    if (!copy) return false;
    taken.push_back({*copy, map_word(PageKind::kData)});
    editor.write(*copy, editor.pool().medium().bytes_at(page.offset), kPageBytes);
    page.offset = *copy;
  }
  return true;
}

std::optional<std::string> save_orphan_data(Editor& editor, Destination& destination, Offset owner,
                                            std::vector<DataPage> pages) {
  const std::optional<Offset> inode = editor.allocate(PageKind::kInodes);
  if (!inode) return std::nullopt;
  arrange(pages);
  const auto bits = static_cast<unsigned>(std::bit_width(pages.back().index));
  std::vector<SpaceClaim> taken = {SpaceClaim::inode(*inode)};
  std::optional<Pointer> root;
  if (copy_kept_pages(editor, pages, taken))
    root = build_tree(editor, pages, (bits + PmTreeNode::kBits - 1) / PmTreeNode::kBits, taken);
  std::optional<std::string> name;
  if (root)
    name =
        destination.add(fmt::format("#{}.data", owner / kInodeBytes), target_for(*inode, S_IFREG));
  if (!name) {
    for (const SpaceClaim& claim : taken) editor.release(claim);
    return std::nullopt;
  }
  InodeEdit edit = editor.new_inode(S_IFREG | 0600);
  edit.image.twin.attributes.size_bytes = (pages.back().index + 1) * kPageBytes;
  edit.image.twin.attributes.page_count = pages.size();
  write_inode(editor, *inode, edit, *root, {});
  for (const DataPage& page : pages) {
    if (page.tag == 0) editor.reassign(SpaceClaim::data(page.offset, *inode, page.index));
  }
  return name;
}

// Returns the new gate and its name.
std::optional<std::pair<Offset, std::string>> make_gate(Editor& editor, Destination& destination,
                                                        CofferId child) {
  const std::optional<Offset> inode = editor.allocate(PageKind::kInodes);
  if (!inode) return std::nullopt;
  const std::optional<std::string> name = destination.add(
      fmt::format("#{}", root_inode_at(child) / kInodeBytes), target_for(*inode, S_IFDIR));
  if (!name) {
    editor.release(SpaceClaim::inode(*inode));
    return std::nullopt;
  }
  write_inode(editor, *inode, editor.new_gate(child), {}, {});
  return {{*inode, *name}};
}

void change_inodes(Editor& editor, std::span<const Offset> inodes,
                   absl::FunctionRef<void(Offset, PmAttributes&)> change) {
  std::map<Offset, InodeEdit> edits;
  for (const Offset inode : inodes) {
    const std::optional<RecoveredInode> found = read_inode(editor.pool(), inode);
    if (!found) throw Damage{inode, "an inode went bad during the repair"};
    InodeEdit& edit = edits[inode] = {found->image, 1 - found->twin};
    change(inode, edit.image.twin.attributes);
    editor.write_twin(inode, edit);
  }
  editor.fence();
  for (const auto& [inode, edit] : edits) editor.select_twin(inode, edit);
}

void correct_page_counts(Editor& editor, const std::map<Offset, std::uint64_t>& counts) {
  if (counts.empty()) return;
  std::vector<Offset> inodes;
  inodes.reserve(counts.size());
  for (const auto& [inode, count] : counts) inodes.push_back(inode);
  change_inodes(editor, inodes, [&](Offset inode, PmAttributes& attributes) {
    attributes.page_count = counts.at(inode);
  });
  editor.fence();
}

}  // namespace

std::optional<std::vector<std::string>> adopt(Editor& editor, const RepairPlan& plan,
                                              AdoptInto where) {
  const Pool& pool = editor.pool();
  const Offset root = root_inode_at(editor.coffer());
  Destination top(editor, root);
  std::optional<Destination> lost_found;
  std::string prefix = "/";
  if (where == AdoptInto::kLostFound) {
    const auto opened = open_lost_found(editor, root, top);
    if (!opened) return std::nullopt;
    lost_found.emplace(editor, opened->first);
    prefix += opened->second + "/";
  }
  Destination& destination = lost_found ? *lost_found : top;

  std::vector<std::string> paths;
  std::map<CofferId, Offset> gates;
  for (const CofferId child : plan.lost_coffers) {
    // Outside lost+found an adopted object must be made private, and this coffer's repair cannot
    // write the root inode of another coffer.
    if (!lost_found) break;
    if (const auto gate = make_gate(editor, destination, child)) {
      gates[child] = gate->first;
      paths.push_back(prefix + gate->second);
    }
  }
  std::vector<Offset> named_orphans;
  for (const Offset inode : plan.orphans) {
    const Pointer target = target_for(inode, pool.inode(inode).twin.attributes.mode);
    const auto name = destination.add(fmt::format("#{}", inode / kInodeBytes), target);
    if (!name) continue;
    paths.push_back(prefix + *name);
    named_orphans.push_back(inode);
  }
  std::map<Offset, std::uint64_t> page_counts = plan.late_page_counts;
  for (const auto& [owner, pages] : plan.orphan_data) {
    if (const auto name = save_orphan_data(editor, destination, owner, pages)) {
      paths.push_back(prefix + *name);
    } else {
      page_counts.erase(owner);  // The wrong count lets a later repair find the pages.
    }
  }
  // So far only free space has been written, so the adoption can still be abandoned.
  const bool all_fit = paths.size() == plan.adoptions();
  if (!all_fit && lost_found && top.has_additions()) return std::nullopt;
  // In the root, no directory guards the orphans.
  if (!lost_found)
    change_inodes(editor, named_orphans,
                  [](Offset, PmAttributes& attributes) { make_private(attributes); });
  editor.fence();

  IndexBuilder builder(editor);
  top.plan_links(builder);
  if (lost_found) lost_found->plan_links(builder);
  builder.break_links();
  builder.build();
  for (const auto& [child, gate] : gates) editor.set_link(gate_link_at(child), Pointer(gate));
  editor.fence();
  correct_page_counts(editor, page_counts);
  return paths;
}

}  // namespace pmfuse

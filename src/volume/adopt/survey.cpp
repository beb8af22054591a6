#include "volume/adopt/survey.h"

#include <deque>

#include "base/memory.h"
#include "core/structures/file_tree.h"
#include "core/structures/xattrs.h"

namespace pmfuse {
namespace {

// A home's header, intent slots and root, and a page of each kind of slot that is partly used.
constexpr std::uint64_t kFixedPages = 2 + kIntentSlotCount + kSlotKindCount;
// A node of a copy's index has more names than this below it.
constexpr std::uint64_t kNamesPerNodeMin = 8;

class Surveyor {
 public:
  Surveyor(const FileSystem& fs, const std::unordered_set<Offset>& held)
      : fs_(fs), view_(fs.view()), held_(held) {}

  TreeSurvey run(Offset top) && {
    visit({nullptr, {}}, Pointer(top, S_IFDIR >> 12));
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
    for (std::size_t done = 0; done < directories_.size(); ++done) read(directories_[done]);

    for (const auto& [inode, file] : linked_) {
      if (file.names_left == 0) continue;
      survey_.linked_outside = path_of(file.name);
      break;
    }
    if (!survey_.held.empty()) survey_.held_path = path_of(held_name_);
    for (std::size_t index = 0; index < kSlotKindCount; ++index)
      pages_ += slots_[index] / std::popcount(all_slots(slot_kind_at(index)));
    // Each extent has a map, and the last one also the backup superblock.
    survey_.extents = (pages_ + kFixedPages) / (kPagesPerExtent - 1) + 1;
    return std::move(survey_);
  }

 private:
  struct Directory;
  struct Name {
    const Directory* in;    // Null for the top.
    std::string_view text;  // In the pool.
  };
  struct Directory {
    Offset inode;
    Name name;
  };
  struct LinkedFile {
    Name name;
    std::uint32_t names_left;
  };

  void read(const Directory& directory) {
    std::uint64_t names = 0;
    NameIndex(root_link_of(directory.inode)).scan(view_, 0, [&](const NameIndex::Entry& entry) {
      ++names;
      count(entry.slot);
      visit({&directory, entry.name}, entry.target);
      return true;
    });
    slots_[slot_kind_index(lines_for(sizeof(PmTreeNode)))] += names / kNamesPerNodeMin;
  }

  void visit(Name name, Pointer target) {
    const Offset inode = target.offset();
    const InodeImage image = fs_.pool.inode(inode);
    const PmAttributes& attributes = image.twin.attributes;
    if (attributes.mode >> 12 != target.tag() || attributes.link_count == 0)
      throw Damage{inode, "a name points to no such inode"};
    if (S_ISDIR(attributes.mode)) {
      if (!seen_.insert(inode).second ||
          (name.in != nullptr && fs_.parent_of(inode) != name.in->inode))
        throw Damage{inode, "a directory has another parent"};
      directories_.push_back({inode, name});
    } else if (attributes.link_count > 1) {
      const auto [file, is_new] = linked_.insert({inode, {name, attributes.link_count}});
      if (file->second.names_left-- == 0) throw Damage{inode, "a link count is too low"};
      if (!is_new) return;
    }
    if (++survey_.inodes % 1024 == 0 && is_memory_short()) throw CallAborted{ENOMEM};
    if ((attributes.flags & PmAttributes::kMountPoint) != 0)
      survey_.gates.push_back({inode, attributes.device});
    survey_.needs_clones |= (attributes.feature_flags & PmAttributes::kSnapshot) != 0;
    if (held_.contains(inode)) note_held(inode, name, S_ISDIR(attributes.mode));
    count_space(inode, attributes);
  }

  // Whoever uses a file holds the directories above it too.
  void note_held(Offset inode, Name name, bool is_directory) {
    survey_.held.push_back(inode);
    if (!is_file_held_) held_name_ = name;
    is_file_held_ |= !is_directory;
  }

  void count_space(Offset inode, const PmAttributes& attributes) {
    const auto count_node = [&](Offset node) { count({node, 1, lines_for(sizeof(PmTreeNode))}); };
    count({inode, 1, PageKind::kInodes});
    Xattrs(inode).for_each_object(
        view_, [&](const Allocation& object) { count(object); }, count_node);
    if (S_ISDIR(attributes.mode)) return;
    const auto count_pages = [&](const Run& run) {
      if (run.first && !run.is_shared()) pages_ += run.count;
      for (std::uint64_t i = 0; run.is_shared() && i < run.count; ++i) {
        const bool is_first = survey_.shared.add(run.first.in_run(i).offset());
        pages_ += is_first ? 1 : 0;
        survey_.needs_clones |= !is_first;
      }
      return true;
    };
    FileTree(inode).scan(view_, 0, FileTree::kIndexEnd, count_pages, count_node);
  }

  void count(const Allocation& object) {
    (has_slots(object.kind) ? slots_[slot_kind_index(object.kind)] : pages_) += object.count;
  }

  static std::string path_of(Name name) {
    std::vector<std::string_view> names;
    for (; name.in != nullptr; name = name.in->name) names.push_back(name.text);
    std::string path;
    for (; !names.empty(); names.pop_back()) (path += '/') += names.back();
    return path;
  }

  const FileSystem& fs_;
  const View view_;
  const std::unordered_set<Offset>& held_;
  TreeSurvey survey_;
  std::deque<Directory> directories_;  // Those that are done, and then those that are waiting.
  std::unordered_set<Offset> seen_;    // The same.
  std::unordered_map<Offset, LinkedFile> linked_;
  Name held_name_{};
  bool is_file_held_ = false;
  std::uint64_t pages_ = 0;
  std::array<std::uint64_t, kSlotKindCount> slots_{};
};

}  // namespace

bool SharedWithin::add(Offset page) {
  Pages& pages = by_extent_[extent_of(page)];
  const std::size_t index = page % kExtentBytes / kPageBytes;
  const bool is_first = !pages.once[index];
  (is_first ? pages.once : pages.again).set(index);
  return is_first;
}

bool SharedWithin::contains(Offset page) const {
  const auto found = by_extent_.find(extent_of(page));
  return found != by_extent_.end() && found->second.again[page % kExtentBytes / kPageBytes];
}

TreeSurvey survey_subtree(const FileSystem& fs, Offset top,
                          const std::unordered_set<Offset>& held) {
  return Surveyor(fs, held).run(top);
}

std::string path_in_frozen_coffer(const FileSystem& fs, Offset directory) {
  std::string path;
  for (std::unordered_set<Offset> seen; directory != fs.root();) {
    const Offset child = std::exchange(directory, fs.parent_of(directory));
    const auto is_another = [&](const NameIndex::Entry& entry) {
      if (entry.target.offset() == child) path.insert(0, '/' + std::string(entry.name));
      return entry.target.offset() != child;
    };
    if (!seen.insert(child).second ||
        NameIndex(root_link_of(directory)).scan(fs.view(), 0, is_another))
      throw Damage{child, "a directory has another parent"};
  }
  return path;
}

}  // namespace pmfuse

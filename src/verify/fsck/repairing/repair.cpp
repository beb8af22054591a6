#include "verify/fsck/repairing/repair.h"

#include <sys/stat.h>

#include <algorithm>

#include "verify/fsck/checking/faults.h"
#include "verify/fsck/repairing/index_builder.h"

namespace pmfuse {
namespace {

// Makes everything that is kept consistent. The maps have already been written, and old pointers
// may still lead into space that the new maps call free. So nothing is allocated until
// break_links() has removed the last such pointer.
void fix(Editor& editor, const RepairPlan& plan) {
  for (const auto& [offset, word] : plan.words) editor.store(offset, word);

  // A later link edit overrides an earlier one, and is in the same line, so it persists later.
  for (const auto& [link, pointer] : plan.links) editor.correct_link(link, pointer);
  for (const auto& [inode, edit] : plan.inodes) editor.write_twin(inode, edit);
  editor.fence();
  for (const auto& [inode, edit] : plan.inodes) editor.select_twin(inode, edit);
  editor.fence();

  // Link counts, parents and types are now right, so the next run would accept all these entries.
  IndexBuilder builder(editor);
  for (const auto& [root_link, entries] : plan.indexes) builder.replace(root_link, entries);
  builder.break_links();

  // Destroyed directories are made anew only after their root links have been marked as broken.
  // Otherwise a power cut could leave a sound inode with a null root, and the next run would take
  // the directory for empty and not search for its entries.
  for (const auto& [inode, child] : plan.destroyed_directories) {
    InodeEdit edit = child == kNoCoffer ? editor.new_inode(S_IFDIR | 0700) : editor.new_gate(child);
    // No file of a coffer is older than its root.
    if (inode == root_inode_at(editor.coffer()))
      edit.image.birth_time = editor.pool().superblock().created_time;
    editor.write_twin(inode, edit);
    editor.select_twin(inode, edit);
  }
  builder.build();
}

// Leaves the coffer as a clean unmount does. But only reclaim frees provisional pages, so a coffer
// that has some stays unclean, unless reclaim would also free orphans.
void finish(Editor& editor, const CheckResult& result) {
  const bool needs_reclaim = result.has_provisional_pages && result.plan.adoptions() == 0;
  for (const Offset link : result.plan.stale_links) editor.store(latest_word_at(link), 0);
  // A header that has been reset has no epoch yet to call unclean.
  const std::uint64_t epoch = std::max<std::uint64_t>(result.state.epoch, 1);
  if (needs_reclaim) editor.store(epoch_at(editor.coffer()), seal(epoch));
  editor.fence();
  // Commit point. The two words share a line, so storing the mark last also persists it last.
  editor.store(unclean_since_at(editor.coffer()), seal(needs_reclaim ? epoch : 0));
  editor.store(damaged_mark_at(editor.coffer()), seal(0));
  editor.fence();
}

// A store to a bad block may be lost, and the block's old content may become readable again later.
bool has_unreadable_metadata(const std::vector<Finding>& errors) {
  return std::ranges::any_of(errors,
                             [](const Finding& error) { return fault::kUnreadable.is(error); });
}

class Repairer {
 public:
  explicit Repairer(RepairTarget& target) : target_(target) {}

  // Takes one step after each check, until a check finds nothing to do.
  void run() {
    // A fix can uncover a little more to fix, so several passes are normal. The limit only guards
    // against a medium that drops stores.
    constexpr unsigned kPassesMax = 16;
    flush_maps();
    for (unsigned pass = 1; pass < kPassesMax; ++pass) {
      if (has_unreadable_metadata(target_.report().errors))
        throw Damage{0, "a block went bad during the repair"};
      mark_coffers();
      const bool is_done = !fix_coffers() && !adopt_in_coffers();
      if (is_done) finish_coffers();
      target_.check();
      if (is_done) return;
    }
  }

  // From the pool's root, by the gates that the last check went through.
  std::vector<std::string> adopted_paths() const {
    std::vector<std::string> paths;
    for (const CheckResult& result : target_.coffers()) {
      const auto destination = adoptions_.find(result.scope.id);
      if (destination == adoptions_.end()) continue;
      const std::string prefix = result.scope.path == "/" ? "" : result.scope.path;
      for (const std::string& path : destination->second.paths) paths.push_back(prefix + path);
    }
    return paths;
  }

  bool ran_out_of_space() const {
    return std::ranges::any_of(adoptions_, [](const auto& pair) { return pair.second.is_full; });
  }

 private:
  struct Adoptions {
    AdoptInto where = AdoptInto::kLostFound;
    bool is_full = false;
    std::vector<std::string> paths;
  };

  // A killed predecessor may have left the coffers' headers and maps visible but not durable.
  void flush_maps() {
    for (const CheckResult& result : target_.coffers()) {
      Medium& medium = result.scope.pool.medium();
      medium.flush(FlushSite::kRepair, coffer_at(result.scope.id), sizeof(PmCoffer));
      for (const std::uint32_t extent : result.claims.extents()) {
        medium.flush(FlushSite::kRepair, extent * kExtentBytes, kPageBytes);
      }
    }
  }

  void mark_coffers() {
    for (CheckResult& result : target_.coffers()) {
      if (result.errors.empty()) continue;
      Editor(target_, result).store(damaged_mark_at(result.scope.id), seal(1));
    }
    Editor(target_, target_.coffers().front()).fence();
  }

  // fix_coffers() and adopt_in_coffers() return false if there was nothing to do.
  bool fix_coffers() {
    // A check searches an extent that no pointer leads to only while the extent's word in the table
    // is damaged or names the coffer. If the word were set to free first, a power cut would lose
    // the unreachable files in that extent. So every coffer writes its maps and owner words before
    // fix_pool_words() frees the rest.
    for (CheckResult& result : target_.coffers()) {
      if (result.plan.space_differs) Editor(target_, result).write_maps();
    }
    target_.fix_pool_words();
    bool has_fixed = false;
    for (CheckResult& result : target_.coffers()) {
      if (!result.plan.needs_fixing()) continue;
      Editor editor(target_, result);
      fix(editor, result.plan);
      has_fixed = true;
    }
    return has_fixed;
  }

  bool adopt_in_coffers() {
    bool has_tried = false;
    for (CheckResult& result : target_.coffers()) {
      Adoptions& destination = adoptions_[result.scope.id];
      if (result.plan.adoptions() == 0 || destination.is_full) continue;
      Editor editor(target_, result);
      if (const auto paths = adopt(editor, result.plan, destination.where)) {
        destination.paths.insert(destination.paths.end(), paths->begin(), paths->end());
        destination.is_full = paths->size() < result.plan.adoptions();
      } else {
        destination.where = AdoptInto::kRoot;
      }
      has_tried = true;
    }
    return has_tried;
  }

  // Orphans for which there was no room stay allocated, since a mount does not reclaim a clean
  // coffer.
  void finish_coffers() {
    for (CheckResult& result : target_.coffers()) {
      if (result.errors.empty() && result.state.is_clean()) continue;
      Editor editor(target_, result);
      finish(editor, result);
    }
  }

  RepairTarget& target_;
  std::map<CofferId, Adoptions> adoptions_;
};

}  // namespace

FsckReport RepairTarget::report() const {
  FsckReport report{.errors = errors_, .was_clean = true, .walked = true};
  for (const CheckResult& result : coffers_) {
    report.errors.insert(report.errors.end(), result.errors.begin(), result.errors.end());
    report.errors.insert(report.errors.end(), result.lost_data.begin(), result.lost_data.end());
    report.reclaimable_bytes += result.reclaimable_bytes;
    report.was_clean &= result.state.is_clean();
    report.usage.coffers += result.usage.coffers;
    report.usage.directories += result.usage.directories;
    report.usage.files += result.usage.files;
    report.usage.used_bytes += result.usage.used_bytes;
  }
  report.errors_left = report.errors;
  return report;
}

bool is_only_lost_data(const std::vector<Finding>& errors) {
  return std::ranges::all_of(errors, is_lost_data);
}

std::optional<std::string> obstacle_to_repair(const Pool& pool, FsckMode mode,
                                              const std::vector<Finding>& errors) {
  if (has_unreadable_metadata(errors)) {
    return "metadata lies on bad blocks; clear them with 'ndctl clear-errors', or copy the pool to "
           "sound media, and then repair it";
  }
  if ((pool.superblock().compatible_features & ~kKnownCompatibleFeatures) != 0) {
    return "the pool uses features that a repair by this build could destroy; upgrade pmfuse";
  }
  const auto harmless = [](const Finding& error) {
    return is_harmless(error.kind) || is_lost_data(error);
  };
  if (mode == FsckMode::kPreen && !std::ranges::all_of(errors, harmless)) {
    return "the repair may lose names or data, so it needs consent; run fsck.pmfuse -y";
  }
  return std::nullopt;
}

void repair(RepairTarget& target, FsckReport& report) {
  Repairer repairer(target);
  repairer.run();
  FsckReport after = target.report();
  report.modified = true;
  report.adopted = repairer.adopted_paths();
  report.errors_left = std::move(after.errors);
  report.usage = after.usage;
  if (report.errors_left.empty()) return;
  if (is_only_lost_data(report.errors_left)) {
    report.advice = kLostDataAdvice;
    return;
  }
  report.advice = repairer.ran_out_of_space()
                      ? "the coffer is too full to name all that was cut off; delete something in "
                        "it or raise its quota, unmount the pool and run fsck.pmfuse -y"
                      : "the repair did not take hold; check the device";
}

}  // namespace pmfuse

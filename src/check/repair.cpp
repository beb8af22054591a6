#include "check/repair.h"

#include <sys/stat.h>

#include <algorithm>

#include "check/index_builder.h"

namespace pmfuse {
namespace {

// Makes everything that is kept consistent. The maps have been written, so nothing may be allocated
// until the last pointer into the space that they freed is gone.
void mend(Editor& editor, const Plan& plan) {
  for (const auto& [offset, word] : plan.words) editor.store(offset, word);

  // A later link edit overrides an earlier one, and is in the same line, so it persists later.
  for (const auto& [link, pointer] : plan.links) editor.set_link(link, pointer);
  for (const auto& [inode, edit] : plan.inodes) editor.write_twin(inode, edit);
  editor.fence();
  for (const auto& [inode, edit] : plan.inodes) editor.select_twin(inode, edit);
  editor.fence();

  // Link counts, parents and types are now right, so the next run would accept all these entries.
  IndexBuilder builder(editor);
  for (const auto& [root_link, entries] : plan.indexes) builder.replace(root_link, entries);
  builder.break_links();

  // Only now, since a sound inode with a zeroed root would pass for an empty directory.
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

// Leaves the coffer as a clean unmount does.
void finish(Editor& editor, const Plan& plan) {
  for (const Offset link : plan.stale_links) editor.store(link + offsetof(PmLink, latest), 0);
  editor.fence();
  // Commit point. The two words share a line, so the mark goes last.
  editor.store(unclean_since_at(editor.coffer()), seal(0));
  editor.store(damaged_mark_at(editor.coffer()), seal(0));
  editor.fence();
}

class Repairer {
 public:
  explicit Repairer(RepairScope& scope) : scope_(scope) {}

  // Takes one step after each survey, until a survey finds nothing to do.
  void run() {
    // Mending can uncover a little more to mend. This only guards against a medium that drops
    // stores.
    constexpr unsigned kPassesMax = 16;
    inherit_maps();
    for (unsigned pass = 1; pass < kPassesMax; ++pass) {
      mark_coffers();
      const bool is_done = !mend_coffers() && !adopt_in_coffers();
      if (is_done) finish_coffers();
      scope_.survey();
      if (is_done) return;
    }
  }

  // From the pool's root, by the way that the last survey took.
  std::vector<std::string> adopted_paths() const {
    std::vector<std::string> paths;
    for (const Survey& survey : scope_.coffers()) {
      const auto shelter = shelters_.find(survey.territory.id);
      if (shelter == shelters_.end()) continue;
      const std::string prefix = survey.territory.path == "/" ? "" : survey.territory.path;
      for (const std::string& path : shelter->second.paths) paths.push_back(prefix + path);
    }
    return paths;
  }

  bool ran_out_of_space() const {
    return std::ranges::any_of(shelters_, [](const auto& pair) { return pair.second.is_full; });
  }

 private:
  struct Adoptions {
    AdoptInto where = AdoptInto::kLostFound;
    bool is_full = false;
    std::vector<std::string> paths;
  };

  // A killed predecessor may have left these visible but not durable.
  void inherit_maps() {
    for (const Survey& survey : scope_.coffers()) {
      Medium& medium = survey.territory.pool.medium();
      medium.flush(FlushSite::kRepair, coffer_at(survey.territory.id), sizeof(PmCoffer));
      for (const std::uint32_t extent : survey.claims.extents()) {
        medium.flush(FlushSite::kRepair, extent * kExtentBytes, kPageBytes);
      }
    }
  }

  void mark_coffers() {
    for (Survey& survey : scope_.coffers()) {
      if (survey.errors.empty()) continue;
      Editor(scope_, survey).store(damaged_mark_at(survey.territory.id), seal(1));
    }
    Editor(scope_, scope_.coffers().front()).fence();
  }

  // These two return false if there was nothing to do.
  bool mend_coffers() {
    // A damaged word of the table is all that makes a later survey look at an extent's strays.
    // So every coffer takes what it keeps before the rest is called free.
    for (Survey& survey : scope_.coffers()) {
      if (survey.plan.space_differs) Editor(scope_, survey).write_maps();
    }
    scope_.mend_pool_words();
    bool has_mended = false;
    for (Survey& survey : scope_.coffers()) {
      if (!survey.plan.needs_mending()) continue;
      Editor editor(scope_, survey);
      mend(editor, survey.plan);
      has_mended = true;
    }
    return has_mended;
  }

  bool adopt_in_coffers() {
    bool has_tried = false;
    for (Survey& survey : scope_.coffers()) {
      Adoptions& shelter = shelters_[survey.territory.id];
      if (survey.plan.adoptions() == 0 || shelter.is_full) continue;
      Editor editor(scope_, survey);
      if (const auto paths = adopt(editor, survey.plan, shelter.where)) {
        shelter.paths.insert(shelter.paths.end(), paths->begin(), paths->end());
        shelter.is_full = paths->size() < survey.plan.adoptions();
      } else {
        shelter.where = AdoptInto::kRoot;
      }
      has_tried = true;
    }
    return has_tried;
  }

  // What found no room stays allocated: a clean coffer is not reclaimed.
  void finish_coffers() {
    for (Survey& survey : scope_.coffers()) {
      if (survey.errors.empty() && survey.state.is_clean()) continue;
      Editor editor(scope_, survey);
      finish(editor, survey.plan);
    }
  }

  RepairScope& scope_;
  std::map<CofferId, Adoptions> shelters_;
};

}  // namespace

FsckReport RepairScope::report() const {
  FsckReport report{.errors = errors_, .was_clean = true, .walked = true};
  for (const Survey& survey : coffers_) {
    report.errors.insert(report.errors.end(), survey.errors.begin(), survey.errors.end());
    report.reclaimable_bytes += survey.reclaimable_bytes;
    report.was_clean &= survey.state.is_clean();
    report.usage.coffers += survey.usage.coffers;
    report.usage.directories += survey.usage.directories;
    report.usage.files += survey.usage.files;
    report.usage.used_bytes += survey.usage.used_bytes;
  }
  report.errors_left = report.errors;
  return report;
}

std::optional<std::string> obstacle_to_repair(const Pool& pool, bool has_bad_blocks, FsckMode mode,
                                              const std::vector<Finding>& errors) {
  // A store to a bad block may not stick, and freeing the block would hand it to the next file.
  if (has_bad_blocks) {
    return "the medium has bad blocks; clear them with 'ndctl clear-errors', or copy the pool to "
           "sound media, and then repair it";
  }
  if ((pool.superblock().compatible_features & ~kKnownCompatibleFeatures) != 0) {
    return "the pool uses features that a repair by this build could destroy; upgrade pmfuse";
  }
  const auto harmless = [](const Finding& error) { return is_harmless(error.kind); };
  if (mode == FsckMode::kPreen && !std::ranges::all_of(errors, harmless)) {
    return "the repair may lose names or data, so it needs consent; run fsck.pmfuse -y";
  }
  return std::nullopt;
}

void repair(RepairScope& scope, FsckReport& report) {
  Repairer repairer(scope);
  repairer.run();
  FsckReport after = scope.report();
  report.modified = true;
  report.adopted = repairer.adopted_paths();
  report.errors_left = std::move(after.errors);
  report.usage = after.usage;
  if (report.errors_left.empty()) return;
  report.advice = repairer.ran_out_of_space()
                      ? "the coffer is too full to name all that was cut off; delete something in "
                        "it or raise its quota, unmount the pool and run fsck.pmfuse -y"
                      : "the repair did not take hold; check the device";
}

}  // namespace pmfuse

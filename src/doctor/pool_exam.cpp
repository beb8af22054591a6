#include "doctor/pool_exam.h"

#include <fmt/core.h>

#include "base/sizes.h"
#include "format/superblock.h"
#include "media/contents.h"
#include "media/flush_policy.h"
#include "media/pool_file.h"

namespace pmfuse {
namespace {

// Proving a larger device blank takes more than a moment, with its lock held.
constexpr std::uint64_t kScanBytesMax = 4ULL << 30;

class PoolExam {
 public:
  PoolExam(const std::string& path, Diagnosis& report)
      : path_(path), word_(shell_word(path)), report_(report) {}

  void run(const Environment& environment) {
    if (const Outcome<> type = check_pool_type(path_); !type)
      return find(Verdict::kProblem, type.error().message);
    const bool is_device = real_path(path_).starts_with("/dev/dax");
    const int error = environment.try_open(path_);
    if (error == ENOENT) return report_missing();
    if (error != 0) {
      find(Verdict::kProblem, fmt::format("{} cannot read and write {}: {}", environment.user,
                                          path_, error_text(error)));
      if (error == EACCES && !is_device) {
        advise("Take the pool over, or run pmfuse as its owner:",
               fmt::format("sudo chown {} {}", environment.user, word_));
      }
      return;
    }

    const OpenOptions options{.read_only = true, .lock_wait = {}};
    Outcome<PoolFile> file = PoolFile::open(path_, options);
    if (!file)
      return find(file.error().error == EBUSY ? Verdict::kNote : Verdict::kProblem,
                  file.error().message);
    if (file->size_bytes() == 0)
      return find(Verdict::kProblem, file->check_large_enough().error().message);
    describe_medium(*file);
    const auto medium = MappedMedium::map(*std::move(file), options);
    if (!medium) return find(Verdict::kProblem, medium.error().message);
    describe_contents(**medium);
  }

 private:
  void report_missing() {
    find(Verdict::kProblem, fmt::format("{} does not exist", path_));
    if (parent_of(path_) != "/dev")
      advise("Create a pool there:", "mkfs.pmfuse --size 1G " + word_);
  }

  void describe_medium(const PoolFile& file) {
    const FlushMode mode = *choose_flush_mode(FlushMode::kAuto, file.kind(), file.hardware());
    report_.find(
        Verdict::kGood, "Medium",
        fmt::format("{} {}, {}; {}", format_size(file.size_bytes()),
                    describe_backing(file.kind(), file.hardware()), describe_flushing(mode),
                    describe_power_cut(mode, file.kind(), file.hardware())));
  }

  void describe_contents(MappedMedium& medium) {
    const PoolFile& file = medium.file();
    const bool can_scan = file.kind() != PoolKind::kDevDax || file.size_bytes() <= kScanBytesMax;
    if (can_scan && is_entirely_zero(file).value_or(false)) {
      if (const Outcome<> size = file.check_large_enough(); !size)
        return find(Verdict::kProblem, size.error().message);
      find(Verdict::kGood, fmt::format("{} is blank", path_));
      return advise_mount("Mount it, which also formats it:");
    }
    const Outcome<FoundSuperblock> found = find_superblock(medium);
    if (found) return describe_pool(*found);
    if (found.error().error != EMEDIUMTYPE)
      return find(Verdict::kProblem, fmt::format("{}: {}", path_, found.error().message));

    const std::string contents = identify_contents(file);
    if (contents.empty() && !can_scan) {
      find(Verdict::kNote,
           fmt::format("{} holds no pool, and nothing else that is well known", path_));
      return advise("Format it; this refuses unless it is entirely zero:", "mkfs.pmfuse " + word_);
    }
    find(Verdict::kProblem, fmt::format("{} is not a pmfuse pool: it holds {}", path_,
                                        contents.empty() ? "unknown data" : contents));
    advise("Make it a pool. WARNING: this erases what it holds.", "mkfs.pmfuse --force " + word_);
  }

  void describe_pool(const FoundSuperblock& found) {
    const std::string label = label_of(found.superblock);
    find(Verdict::kGood, fmt::format("{} is a pmfuse pool of {}, format version {}, UUID {}{}",
                                     path_, format_size(found.superblock.size_bytes),
                                     found.superblock.version, uuid_of(found.superblock),
                                     label.empty() ? "" : fmt::format(", label '{}'", label)));
    if (!found.primary_is_sound || !found.backup_is_sound) {
      find(Verdict::kNote, "one of its two superblocks is damaged");
      advise("Restore the damaged superblock:", "fsck.pmfuse -y " + word_);
    }
    advise_mount("Mount it:");
  }

  void find(Verdict verdict, std::string text) { report_.find(verdict, "Pool", std::move(text)); }
  void advise(std::string purpose, std::string command) {
    report_.advise(std::move(purpose), {std::move(command)});
  }
  void advise_mount(std::string purpose) {
    advise(std::move(purpose), fmt::format("mkdir -p ~/pm && pmfuse {} ~/pm", word_));
  }

  const std::string path_;
  const std::string word_;
  Diagnosis& report_;
};

}  // namespace

void examine_pool(const std::string& path, const Environment& environment, Diagnosis& report) {
  PoolExam(path, report).run(environment);
}

}  // namespace pmfuse

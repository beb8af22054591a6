// Opens one pool, reports what it holds, and advises formatting, checking or mounting it.

#include "tools/doctor/pool_exam.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "base/sizes.h"
#include "control/client.h"
#include "control/timed_query.h"
#include "format/growth.h"
#include "format/superblock.h"
#include "media/device/contents.h"
#include "media/device/flush_policy.h"
#include "media/device/pool_file.h"
#include "tools/doctor/mount_lookup.h"
#include "tools/doctor/old_daemons.h"

namespace pmfuse {
namespace {

// A larger device is not scanned for zeros, since the scan would hold the pool's lock for too long.
constexpr std::uint64_t kScanBytesMax = 4ULL << 30;

bool is_on_nvdimm(const std::string& device, const std::string& root) {
  return hardware_at(device, root).has_namespace ||
         std::ranges::any_of(find_paths(device + "/slaves/*"),
                             [&](const std::string& part) { return is_on_nvdimm(part, root); });
}

std::string identity_text(std::string_view uuid, std::string_view label) {
  return fmt::format("UUID {}{}", uuid,
                     label.empty() ? "" : fmt::format(", label '{}'", printable(label)));
}

class PoolExam {
 public:
  PoolExam(const std::string& path, Diagnosis& report)
      : path_(path), word_(shell_word(path)), report_(report) {}

  void run(const Environment& environment) {
    if (const Outcome<> type = check_pool_type(path_); !type)
      return find(Verdict::kProblem, type.error().message);
    check_bad_block_list(environment.root);
    const std::optional<MountEntry> mount = mount_of_pool(path_, environment.root);
    if (mount && describe_mount(mount->mount_point)) return;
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
    // What to do about such a device is advised with the machine's other memory.
    if (const Outcome<> durable = check_can_be_durable(path_, file->kind(), file->hardware());
        !durable) {
      return find(Verdict::kProblem, durable.error().message);
    }
    describe_medium(*file);
    check_room_for_holes(*file, environment.is_superuser);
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

  // libpmem2 finds a file's namespace by the number of its block device, which must be the
  // namespace's own.
  void check_bad_block_list(const std::string& root) {
    struct stat status {};
    if (::stat(path_.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    const std::string device = sysfs_directory_of("block", status.st_dev, root);
    if (device.empty() || !is_on_nvdimm(device, root)) return;
    const bool is_partition = !read_text(device + "/partition").empty();
    if (!is_partition && hardware_at(device, root).has_namespace) return;
    report_.find(
        Verdict::kNote, "Medium",
        fmt::format("{} is on the {} {}, so it gets no bad-block list and no count of "
                    "unsafe shutdowns; a file system on a whole pmem device has both",
                    path_, is_partition ? "partition" : "stacked device", last_name_of(device)));
  }

  // False if the daemon has gone, which leaves the pool free to be opened.
  bool describe_mount(const std::string& mount_point) {
    const Outcome<std::string> answer =
        query_daemon_within(kAnswerWaitDefault, mount_point, {kStatsCommand});
    if (!answer && means_dead_daemon(answer.error().error)) {
      find(Verdict::kNote, answer.error().message);
      return false;
    }
    const std::string mounted = fmt::format("{} is mounted on {}", path_, printable(mount_point));
    const auto stats =
        nlohmann::json::parse(answer.value_or(""), nullptr, /*allow_exceptions=*/false);
    if (stats.is_object()) {
      report_.find(Verdict::kGood, "Medium", stats.value("description", ""));
      find(Verdict::kGood,
           fmt::format("{} by pid {}; it has {}", mounted, stats.value("pid", 0),
                       identity_text(stats.value("uuid", ""), stats.value("label", ""))));
      using Field = nlohmann::json::json_pointer;
      note_room_to_grow(stats.value(Field("/pool_space/growable_bytes"), std::uint64_t{0}),
                        shell_word(mount_point));
      check_age_of_daemon(mount_point, *answer, report_);
    } else {
      find(!answer && answer.error().error == ETIMEDOUT ? Verdict::kProblem : Verdict::kNote,
           answer ? mounted : fmt::format("{}, but {}", mounted, answer.error().message));
    }
    advise("See whether the mount has any problem:", "pmfusectl health " + shell_word(mount_point));
    return true;
  }

  // A writable mount first reserves the space of a sparse file's holes.
  void check_room_for_holes(const PoolFile& file, bool is_superuser) {
    struct stat status {};
    struct statvfs space {};
    if (file.kind() == PoolKind::kDevDax || ::fstat(file.fd(), &status) != 0 ||
        ::fstatvfs(file.fd(), &space) != 0 || space.f_blocks == 0)
      return;
    const std::uint64_t holes =
        file.size_bytes() -
        std::min<std::uint64_t>(file.size_bytes(), status.st_blocks * S_BLKSIZE);
    const std::uint64_t room = (is_superuser ? space.f_bfree : space.f_bavail) * space.f_frsize;
    if (holes <= room) return;
    find(Verdict::kProblem,
         fmt::format("{} is sparse, and the {} under it is too full: its holes need {}, and {} is "
                     "free. Until there is room, it can only be read",
                     path_, file.kind() == PoolKind::kMemoryFile ? "tmpfs" : "file system",
                     format_size(holes), format_size(room)));
    advise("Free some space there, or enlarge it:", "df -h " + word_);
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
    if (found) return describe_pool(file, *found);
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

  void note_room_to_grow(std::uint64_t bytes, const std::string& target) {
    if (bytes == 0) return;
    find(Verdict::kNote,
         fmt::format("{} has {} that the pool does not use", path_, format_size(bytes)));
    advise("Let the pool take that space:", "pmfusectl grow " + target);
  }

  void describe_pool(const PoolFile& file, const FoundSuperblock& found) {
    const PmSuperblock& superblock = found.superblock;
    find(Verdict::kGood, fmt::format("{} is a pmfuse pool of {}, format version {}, {}", path_,
                                     format_size(superblock.size_bytes), superblock.version,
                                     identity_text(uuid_of(superblock), label_of(superblock))));
    if (!found.primary_is_sound || !found.backup_is_sound) {
      find(Verdict::kNote, "one of its two superblocks is damaged");
      advise("Restore the damaged superblock:", "fsck.pmfuse -y " + word_);
    }
    note_room_to_grow(growable_bytes(file, superblock.size_bytes), word_);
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

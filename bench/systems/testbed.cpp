#include "systems/testbed.h"

#include <sys/stat.h>

#include <cstdlib>

#include "format/provision.h"

namespace pmfuse::bench {

Testbed::Testbed(TestbedOptions testbed_options)
    : options(std::move(testbed_options)),
      parsed_(must(parse_daemon_options(options.mount_options))) {
  parsed_.pool.flush_delay = options.flush_delay;
  if (mkdtemp(directory_.data()) == nullptr) fail(errno, "make a directory in", "/dev/shm");
  pool_ = options.scratch_pool.empty() ? directory_ + "/pool" : options.scratch_pool;
}

Testbed::~Testbed() {
  if (options.scratch_pool.empty()) unlink(pool_.c_str());
  rmdir(mount_point().c_str());
  rmdir(directory_.c_str());
}

std::unique_ptr<MappedMedium> Testbed::format_pool() const {
  MkfsOptions mkfs{.force = true, .format = {.root_uid = getuid(), .root_gid = getgid()}};
  mkfs.format.checksums = options.checksums;
  if (options.scratch_pool.empty()) mkfs.size_bytes = options.pool_bytes;
  return must(make_pool(pool_, mkfs)).medium;
}

std::unique_ptr<EngineFileSystem> Testbed::mount_engine(bool sync, bool prefault,
                                                        std::optional<CommitMode> commit) const {
  std::unique_ptr<MappedMedium> medium = must(MappedMedium::open(pool_, parsed_.pool));
  if (prefault) medium->prefault();
  MountOptions mount = parsed_.for_engine(*medium);
  // Unless told otherwise, the engine in process commits as libpmfuse does.
  mount.commit = commit.value_or(parsed_.commit.value_or(MountOptions().commit));
  mount.sync = mount.sync || sync;
  // Only the daemon owns the buffers that it writes from. libpmfuse pays for a copy of them.
  mount.has_stable_buffers = MountOptions().has_stable_buffers;
  return std::make_unique<EngineFileSystem>(std::move(medium), mount);
}

std::unique_ptr<Server> Testbed::mount_daemon(std::optional<CommitMode> commit) const {
  std::vector<std::string> words = {"-f", pool_, mount_point()};
  if (commit) words.insert(words.end(), {"-o", "commit=" + std::string(name_of(*commit))});
  return serve("pmfuse", words);
}

std::unique_ptr<Server> Testbed::mount_floor(std::uint64_t copy_bytes) const {
  return serve("pmfuse-floor", {"--copy", std::to_string(copy_bytes), mount_point()});
}

std::unique_ptr<Server> Testbed::serve(const std::string& program,
                                       std::vector<std::string> words) const {
  words.insert(words.begin(), find_sibling(program));
  if (words[0].empty()) throw Failure(program + " is not beside pmfuse-bench; build it first");
  for (const std::string& list : options.mount_options) words.insert(words.end(), {"-o", list});
  if (mkdir(mount_point().c_str(), 0700) != 0 && errno != EEXIST)
    fail(errno, "mkdir", mount_point());
  return std::make_unique<Server>(words, mount_point());
}

}  // namespace pmfuse::bench

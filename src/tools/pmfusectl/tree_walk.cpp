#include "tools/pmfusectl/tree_walk.h"

#include <dirent.h>
#include <fcntl.h>

#include <memory>
#include <vector>

#include "base/printable.h"

namespace pmfuse {
namespace {

Outcome<std::vector<std::string>> names_in(const Descriptor& directory) {
  Descriptor readable(openat(directory.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(readable ? fdopendir(readable.get()) : nullptr,
                                                   closedir);
  if (!stream) return problem(errno);
  readable.release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* const entry = readdir(stream.get()); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return problem(errno);
  return names;
}

class TreeWalk {
 public:
  explicit TreeWalk(const TreeVisitor& visitor) : visitor_(visitor) {}

  Outcome<> run(Descriptor top) {
    PMFUSE_TRY(visit("", std::move(top)));
    while (!levels_.empty()) PMFUSE_TRY(levels_.back().names.empty() ? go_up() : visit_next());
    return {};
  }
  const std::string& path() const { return path_; }

 private:
  struct Level {
    std::string name;
    struct statx status;
    std::size_t path_bytes;
    std::vector<std::string> names;  // Still to be visited.
  };

  Outcome<> visit(const std::string& name, Descriptor file) {
    const struct statx status = PMFUSE_TRY(status_of(file));
    if (!PMFUSE_TRY(visitor_.enter({directory_, name, path_, file, status}))) return {};
    std::vector<std::string> names = PMFUSE_TRY(names_in(file));
    levels_.push_back({name, status, path_.size(), std::move(names)});
    directory_ = std::move(file);
    return {};
  }

  Outcome<> visit_next() {
    const std::string name = std::move(levels_.back().names.back());
    levels_.back().names.pop_back();
    path_.resize(levels_.back().path_bytes);
    path_ += '/' + name;
    Descriptor file = open_entry(directory_, name);
    if (file) return visit(name, std::move(file));
    return errno == ENOENT ? Outcome<>() : problem(errno);
  }

  Outcome<> go_up() {
    const Level level = std::move(levels_.back());
    levels_.pop_back();
    path_.resize(level.path_bytes);
    const Descriptor left = std::exchange(directory_, Descriptor());
    if (!levels_.empty()) {
      directory_ = open_entry(left, "..");
      if (!directory_) return problem(errno);
      if (!is_same_file(PMFUSE_TRY(status_of(directory_)), levels_.back().status))
        return problem(ESTALE, "it was moved meanwhile; try again, or start from a snapshot");
    }
    return visitor_.leave({directory_, level.name, path_, left, level.status});
  }

  const TreeVisitor& visitor_;
  std::vector<Level> levels_;
  Descriptor directory_;  // That of the last level.
  std::string path_;
};

}  // namespace

Outcome<> walk_tree(Descriptor top, const TreeVisitor& visitor) {
  TreeWalk walk(visitor);
  Outcome<> done = walk.run(std::move(top));
  if (!done && !walk.path().empty())
    done.error().message = printable(walk.path().substr(1)) + ": " + done.error().message;
  return done;
}

Descriptor open_entry(const Descriptor& directory, const std::string& name) {
  return Descriptor(openat(directory.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

Outcome<struct statx> status_of(const Descriptor& file) {
  struct statx status {};
  if (statx(file.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS, &status) != 0) return problem(errno);
  return status;
}

bool is_same_file(const struct statx& one, const struct statx& other) {
  return one.stx_ino == other.stx_ino && one.stx_dev_major == other.stx_dev_major &&
         one.stx_dev_minor == other.stx_dev_minor;
}

}  // namespace pmfuse

#include "systems/file_system.h"

#include <system_error>
#include <vector>

#include <fmt/format.h>

namespace pmfuse::bench {
namespace {

std::atomic<bool> interrupted{false};

}  // namespace

void interrupt() { interrupted = true; }
bool is_interrupted() { return interrupted; }

void stop_if_interrupted() {
  if (interrupted) throw Failure("interrupted");
}

void fail(int error, std::string_view action, std::string_view subject) {
  const char* advice = error == ENOSPC ? "; use a larger pool or a smaller workload" : "";
  throw Failure(fmt::format("{}{}{}: {}{}", action, subject.empty() ? "" : " ", subject,
                            std::generic_category().message(error), advice));
}

Handle FileSystem::open_path(Handle directory, Name path) {
  std::optional<Opened> parent;
  for (std::string_view rest = path;;) {
    const std::string name(take_component(rest));
    if (rest.empty()) return open(directory, name);
    directory = open_directory(directory, name);
    parent.emplace(*this, directory);
  }
}

void FileSystem::delete_coffer(Handle directory, Name name) { remove_tree(*this, directory, name); }

void remove_tree(FileSystem& fs, Handle parent, const std::string& name) {
  {
    const Opened directory(fs, fs.open_directory(parent, name));
    std::vector<std::string> files;
    std::vector<std::string> directories;
    fs.list(directory, [&](std::string_view child, bool is_directory) {
      (is_directory ? directories : files).emplace_back(child);
    });
    for (const std::string& file : files) fs.unlink(directory, file);
    for (const std::string& child : directories) remove_tree(fs, directory, child);
  }
  fs.rmdir(parent, name);
}

}  // namespace pmfuse::bench

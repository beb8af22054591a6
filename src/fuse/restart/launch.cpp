#include "fuse/restart/launch.h"

#include <sys/auxv.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "fuse/session/options.h"
#include "media/device/system_files.h"

namespace pmfuse {

namespace {

void follow(const std::filesystem::path& path, Route& route, int& links_left) {
  std::filesystem::path so_far;
  for (const std::filesystem::path& name : path) {
    so_far /= name;
    struct stat status {};
    if (::lstat(so_far.c_str(), &status) != 0) return;
    route.owners.insert(status.st_uid);
    route.devices.insert(status.st_dev);
    if (!S_ISLNK(status.st_mode) || links_left-- <= 0) continue;
    std::error_code gone;
    follow(real_path(so_far.parent_path()) / std::filesystem::read_symlink(so_far, gone), route,
           links_left);
  }
}

}  // namespace

// Each option gets an -o of its own, since one with an open quote would swallow those after it.
std::vector<std::string> Launch::words(const std::string& changes,
                                       const std::vector<std::string>& extra) const {
  std::vector<std::string> all = {program};
  all.insert(all.end(), flags.begin(), flags.end());
  const std::vector<std::string> new_lists = {changes};
  const std::vector<Option> new_options = split_options(new_lists);
  const auto add = [&](const Option& option) {
    all.insert(all.end(), {"-o", std::string(option.text())});
  };
  for (const Option& old : split_options(options)) {
    const std::string_view name = old.text().substr(0, old.text().find('='));
    if (std::ranges::none_of(new_options, [&](const Option& one) { return one.has_name(name); }))
      add(old);
  }
  std::ranges::for_each(new_options, add);
  all.insert(all.end(), extra.begin(), extra.end());
  all.insert(all.end(), {"--", pool, mount_point});
  return all;
}

std::string own_program() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::string given = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (given.starts_with("/dev/fd/") || given.starts_with("/proc/"))
    return real_path("/proc/self/exe");
  // The folder is resolved only if the path is relative, and so may pass through "..".
  if (given.starts_with('/')) return given;
  return std::filesystem::path(real_path(parent_of(given))) / last_name_of(given);
}

Route route_to(const std::string& path) {
  int links_left = 40;  // As many as the kernel follows.
  Route route;
  follow(std::filesystem::path("/") / path, route, links_left);
  return route;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace pmfuse

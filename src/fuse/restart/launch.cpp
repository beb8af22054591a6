#include "fuse/restart/launch.h"

#include <sys/auxv.h>

#include <algorithm>
#include <filesystem>

#include "fuse/session/options.h"
#include "media/device/system_files.h"

namespace pmfuse {

std::vector<std::string> Launch::words(const std::string& list,
                                       const std::vector<std::string>& extra) const {
  std::vector<std::string> all = {program};
  all.insert(all.end(), flags.begin(), flags.end());
  if (!list.empty()) all.insert(all.end(), {"-o", list});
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

std::string merge_options(const std::string& present, const std::string& changes) {
  const std::vector<std::string> lists = {present, changes};
  const std::vector<Option> all = split_options(lists);
  const std::size_t kept = all.size() - split_options({changes}).size();
  std::string merged;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string_view text = all[i].text();
    const auto replaces = [&](const Option& later) {
      return later.has_name(text.substr(0, text.find('=')));
    };
    if (std::any_of(all.begin() + static_cast<std::ptrdiff_t>(std::max(kept, i + 1)), all.end(),
                    replaces))
      continue;
    merged.append(merged.empty() ? "" : ",").append(text);
  }
  return merged;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace pmfuse

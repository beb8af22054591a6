#include "tools/pmfusectl/problems.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/sizes.h"

namespace pmfuse {
namespace {

// 0 for a null, which stands for none or unknown.
std::uint64_t count_in(const Json& object, const char* name) {
  const Json value = object.value(name, Json());
  return value.is_number_unsigned() ? value.get<std::uint64_t>() : 0;
}

// Empty unless it is nearly full.
std::string fullness(std::uint64_t used_bytes, std::uint64_t total_bytes, std::uint64_t percent) {
  if (total_bytes == 0 || used_bytes * 100 < total_bytes * percent) return "";
  return fmt::format("{}% full, with {} of {} left", used_bytes * 100 / total_bytes,
                     format_size(total_bytes - std::min(total_bytes, used_bytes)),
                     format_size(total_bytes));
}

void add_pool_problems(const Json& stats, std::uint64_t full_percent,
                       std::vector<MountProblem>& problems) {
  const auto add = [&](const char* kind, std::string message) {
    problems.push_back({kind, nullptr, std::move(message)});
  };
  if (stats.value("medium_failed", false)) {
    add("media",
        "the pool could not be written to its medium; see the log, check the device, and then "
        "unmount and run fsck.pmfuse");
  }
  if (const std::uint64_t pages = count_in(stats, "bad_pages"); pages != 0) {
    add("media", fmt::format("the pool has media errors in {} page(s); 'pmfusectl coffer check' "
                             "names the files",
                             pages));
  }
  if (const std::uint64_t count = count_in(stats, "unresolved_checksums"); count != 0) {
    add("checksum", fmt::format("file data has failed its checksum {} time(s); 'pmfusectl scrub' "
                                "lists the files, and ends this report once they are restored",
                                count));
  }
  if (const std::uint64_t bytes = count_in(stats, "lost_bytes"); bytes != 0) {
    add("writeback", fmt::format("writeback has failed, and {} of cached data is lost; the log "
                                 "names the inodes",
                                 format_size(bytes)));
  }
  const Json space = stats.value("pool_space", Json::object());
  const std::uint64_t total = count_in(space, "total_bytes");
  const std::string full =
      fullness(total - std::min(total, count_in(space, "free_bytes")), total, full_percent);
  if (!full.empty())
    add("space",
        fmt::format("the pool is {}; remove some files, or run 'pmfusectl grow --size'", full));
}

void add_coffer_problems(const Json& coffer, std::uint64_t full_percent,
                         std::vector<MountProblem>& problems) {
  const auto add = [&](const std::string& kind, std::string_view text) {
    problems.push_back(
        {kind, coffer.value("path", Json()), fmt::format("{} {}", name_of_coffer(coffer), text)});
  };
  if (const std::string state = coffer.value("state", ""); state != "serving") {
    add(state, fmt::format("is {}, and {}; run 'pmfusectl coffer check --repair'", state,
                           state == "stopped" ? "takes no changes" : "cannot be entered"));
  }
  const std::string full =
      fullness(count_in(coffer, "used_bytes"), count_in(coffer, "quota_bytes"), full_percent);
  if (!full.empty()) {
    add("quota", fmt::format("has a quota that is {}; remove some files, or raise it with "
                             "'pmfusectl coffer set --quota'",
                             full));
  }
  if (const double late = coffer.value("backlog_late_seconds", 0.0); late >= kStuckSeconds) {
    add("backlog", fmt::format("has a stuck backlog: {} change(s) are not durable, {:.0f} s after "
                               "their time; check the device that holds the pool",
                               count_in(coffer, "backlog_records"), late));
  }
}

}  // namespace

std::vector<MountProblem> problems_in(const Json& stats, std::uint64_t full_percent) {
  std::vector<MountProblem> problems;
  add_pool_problems(stats, full_percent, problems);
  for (const Json& coffer : stats.value("coffers", Json::array()))
    add_coffer_problems(coffer, full_percent, problems);
  return problems;
}

}  // namespace pmfuse

#include "verify/fsck/checking/finding_log.h"

#include <climits>

#include <fmt/format.h>

namespace pmfuse {

void FindingLog::report(const Fault& fault, Offset offset, Route route) {
  const bool is_unreadable =
      &fault != &fault::kLostData && scope_.pool.medium().is_lost(offset & kValueMask, 1);
  const Fault* cause = is_unreadable ? &fault::kUnreadable : &fault;
  // An overwritten node causes the same fault dozens of times in one file. One finding is enough.
  if (route.entry != 0 && last_fault_ == cause && last_route_ == route) return;
  last_fault_ = cause;
  last_route_ = route;
  (cause == &fault::kLostData ? lost_data_ : errors_).push_back(cause->at(offset, path_of(route)));
}

void FindingLog::report_bad_bytes(Offset offset, Route route, std::uint64_t position,
                                  std::uint64_t bytes) {
  const bool is_same_file = std::exchange(last_with_bad_bytes_, route) == route;
  if (!is_same_file || lost_data_.back().position + lost_data_.back().bytes != position) {
    lost_data_.push_back(fault::kBadChecksum.at(offset, path_of(route)));
    lost_data_.back().position = position;
  }
  lost_data_.back().bytes += bytes;
}

std::string_view FindingLog::name_in(Offset entry) const {
  if (const auto corrected = corrected_names_.find(entry); corrected != corrected_names_.end())
    return corrected->second;
  const auto* stored = reinterpret_cast<const PmEntry*>(scope_.pool.medium().bytes_at(entry));
  return {stored->name.data(), stored->name_bytes};
}

std::string FindingLog::path_of(Route route) const {
  std::vector<std::string_view> names;
  for (std::size_t bytes = 0; route.has_name() && bytes < PATH_MAX;) {
    names.push_back(name_in(route.entry));
    bytes += names.back().size() + 1;
    route = directories_[route.directory];
  }
  std::string path;
  if (route.has_name()) {
    path = "...";
  } else if (route.entry == scope_.root()) {
    if (names.empty() || scope_.path != "/") path = scope_.path;
  } else if (route.entry != 0) {
    path = fmt::format("#{}", route.entry / kInodeBytes);
  } else {
    path = scope_.name();
  }
  for (auto name = names.rbegin(); name != names.rend(); ++name) path.append("/").append(*name);
  return path;
}

}  // namespace pmfuse

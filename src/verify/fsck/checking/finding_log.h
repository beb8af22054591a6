// The findings of one walk of a coffer, and the paths that they name.
//
// Nearly every file has no finding, so the walk does not build paths. It passes a small Route
// along, and the log turns a route into a path only when there is something to report.
#pragma once

#include <map>

#include "verify/fsck/checking/faults.h"
#include "verify/fsck/reading/scope.h"

namespace pmfuse {

// How the walk reached an inode: through an entry of a directory, or with no name at all.
struct Route {
  static constexpr std::size_t kNoDirectory = SIZE_MAX;

  static Route unnamed(Offset inode) { return {.entry = inode}; }
  bool has_name() const { return directory != kNoDirectory; }
  bool operator==(const Route&) const = default;

  std::size_t directory = kNoDirectory;  // A number from FindingLog::add_directory().
  // With no directory: the inode itself, or 0 for the coffer as a whole.
  Offset entry = 0;
};

class FindingLog {
 public:
  FindingLog(const CofferScope& scope, std::vector<Finding> errors)
      : scope_(scope), errors_(std::move(errors)) {}

  void report(const Fault& fault, Offset offset, Route route);
  // For bytes of a file that do not match their checksum. Adjacent ones make one finding.
  void report_bad_bytes(Offset offset, Route route, std::uint64_t position, std::uint64_t bytes);
  bool was_last_reported(Route route) const { return last_route_ == route; }
  const std::vector<Finding>& errors() const { return errors_; }
  const std::vector<Finding>& lost_data() const { return lost_data_; }

  // Directories are numbered from 0, in the order in which they are added.
  void add_directory(Route route) { directories_.push_back(route); }
  Route route_to_directory(std::size_t number) const { return directories_[number]; }

  // For an entry whose stored name has a wrong byte.
  std::string_view set_corrected_name(Offset entry, std::string name) {
    return corrected_names_[entry] = std::move(name);
  }
  // The entry must have passed its check.
  std::string_view name_in(Offset entry) const;
  std::string path_of(Route route) const;

 private:
  const CofferScope& scope_;
  std::vector<Finding> errors_;
  std::vector<Finding> lost_data_;
  const Fault* last_fault_ = nullptr;
  Route last_route_;
  Route last_with_bad_bytes_;
  std::vector<Route> directories_;
  std::map<Offset, std::string> corrected_names_;  // By entry.
};

}  // namespace pmfuse

#include "tools/fsck/output.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/sizes.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

using Json = nlohmann::ordered_json;

std::string count_of(std::uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

Json text_or_null(std::string_view bytes) {
  return bytes.empty() ? Json() : Json(printable(bytes));
}

Json json_of(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"kind", name_of(finding.kind)},
                    {"path", text_or_null(finding.path)},
                    {"offset", finding.offset},
                    {"problem", finding.what},
                    {"remedy", finding.remedy}});
  }
  return list;
}

}  // namespace

FsckStatus CheckedPool::status() const {
  if (!report.errors_left.empty()) return kErrorsLeft;
  return report.errors.empty() ? kNoErrors : kErrorsCorrected;
}

void print_findings(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) fmt::print("{}\n", describe(finding));
}

void print_summary(const CheckedPool& pool) {
  const FsckReport& report = pool.report;
  const std::string name = printable(pool.path);
  if (!report.walked) {
    fmt::print("{}: no sign of damage; -f checks every file\n", name);
    return;
  }
  for (const std::string& path : report.adopted) fmt::print("Saved as {}\n", printable(path));

  std::string verdict = "clean";
  if (pool.status() == kErrorsCorrected) {
    verdict = count_of(report.errors.size(), "error", "errors") + " repaired";
  } else if (pool.status() == kErrorsLeft) {
    verdict = count_of(report.errors_left.size(), "error", "errors") + " left";
  }
  fmt::print("{}: {}; {}, {}, {} of {} used\n", name, verdict,
             count_of(report.usage.files, "file", "files"),
             count_of(report.usage.directories, "directory", "directories"),
             format_size(report.usage.used_bytes), format_size(pool.superblock.size_bytes));
  if (pool.status() == kNoErrors && report.reclaimable_bytes != 0) {
    fmt::print("{}: {} that a crash left unreachable {}\n", name,
               format_size(report.reclaimable_bytes),
               report.modified ? "is free again" : "will come back at the next mount");
  }
  if (!report.advice.empty()) fmt::print("{}: {}\n", name, report.advice);
}

void print_json(const CheckedPool& pool) {
  const FsckReport& report = pool.report;
  const char* status = pool.status() == kNoErrors ? "clean" : "repaired";
  if (pool.status() == kErrorsLeft) status = "damaged";
  const auto if_walked = [&](std::uint64_t count) { return report.walked ? Json(count) : Json(); };
  Json adopted = Json::array();
  for (const std::string& path : report.adopted) adopted.push_back(printable(path));
  const Json json = {{"pool", printable(pool.path)},
                     {"status", status},
                     {"exit_status", static_cast<int>(pool.status())},
                     {"uuid", uuid_of(pool.superblock)},
                     {"label", printable(label_of(pool.superblock))},
                     {"cleanly_unmounted", report.was_clean},
                     {"full_check", report.walked},
                     {"modified", report.modified},
                     {"files", if_walked(report.usage.files)},
                     {"directories", if_walked(report.usage.directories)},
                     {"total_bytes", pool.superblock.size_bytes},
                     {"used_bytes", if_walked(report.usage.used_bytes)},
                     {"reclaimable_bytes", if_walked(report.reclaimable_bytes)},
                     {"errors", json_of(report.errors)},
                     {"errors_left", json_of(report.errors_left)},
                     {"lost_and_found", adopted},
                     {"advice", text_or_null(report.advice)}};
  fmt::print("{}\n", json.dump(2));
}

void print_json_failure(const std::string& path, const Problem& cause) {
  const Json json = {{"pool", printable(path)},
                     {"status", "failed"},
                     {"exit_status", static_cast<int>(kOperationalError)},
                     {"advice", printable(cause.message)}};
  fmt::print("{}\n", json.dump(2));
}

}  // namespace pmfuse

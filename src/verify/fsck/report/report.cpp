#include "verify/fsck/report/report.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/sizes.h"

namespace pmfuse {
namespace {

using Json = nlohmann::ordered_json;

std::string count_of(std::uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

Json text_or_null(std::string_view bytes) {
  return bytes.empty() ? Json() : Json(printable(bytes));
}

Json json_of_findings(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"kind", name_of(finding.kind)},
                    {"path", text_or_null(finding.path)},
                    {"offset", finding.offset},
                    {"problem", finding.what},
                    {"remedy", finding.remedy}});
    if (finding.bytes == 0) continue;
    list.back()["position"] = finding.position;
    list.back()["bytes"] = finding.bytes;
  }
  return list;
}

std::string verdict_of(const FsckReport& report) {
  if (status_of(report) == kNoErrors) return "clean";
  if (status_of(report) == kErrorsCorrected) {
    return count_of(report.errors.size(), "error", "errors") + " repaired";
  }
  return count_of(report.errors_left.size(), "error", "errors") + " left";
}

}  // namespace

FsckStatus status_of(const FsckReport& report) {
  if (!report.errors_left.empty()) return kErrorsLeft;
  return report.errors.empty() ? kNoErrors : kErrorsCorrected;
}

std::string findings_text(const FsckReport& report) {
  std::string text;
  for (const Finding& finding : report.errors) text += describe(finding) + "\n";
  return text;
}

std::string summary_text(std::string_view name, const FsckReport& report) {
  const auto line = [&](std::string_view text) {
    return fmt::format("{}: {}\n", printable(name), text);
  };
  if (!report.walked) return line("no sign of damage; -f checks every file");
  std::string text;
  for (const std::string& path : report.adopted) text += "Saved as " + printable(path) + "\n";
  const FsckUsage& usage = report.usage;
  text += line(fmt::format("{}; {}, {}, {}{} of {} used", verdict_of(report),
                           count_of(usage.files, "file", "files"),
                           count_of(usage.directories, "directory", "directories"),
                           usage.coffers > 1 ? fmt::format("{} coffers, ", usage.coffers) : "",
                           format_size(usage.used_bytes), format_size(report.total_bytes)));
  if (status_of(report) == kNoErrors && report.reclaimable_bytes != 0) {
    const char* fate = report.modified ? "that a crash left unreachable is free again"
                                       : "that a crash left unreachable will come back at the "
                                         "next mount";
    if (report.is_mounted) fate = "has no name: it is still open, or about to be freed";
    text += line(fmt::format("{} {}", format_size(report.reclaimable_bytes), fate));
  }
  return report.advice.empty() ? text : text + line(report.advice);
}

Json json_of(const FsckReport& report) {
  const char* status = status_of(report) == kNoErrors ? "clean" : "repaired";
  if (status_of(report) == kErrorsLeft) status = "damaged";
  const auto if_walked = [&](std::uint64_t count) { return report.walked ? Json(count) : Json(); };
  Json adopted = Json::array();
  for (const std::string& path : report.adopted) adopted.push_back(printable(path));
  return {{"status", status},
          {"exit_status", static_cast<int>(status_of(report))},
          {"modified", report.modified},
          {"files", if_walked(report.usage.files)},
          {"directories", if_walked(report.usage.directories)},
          {"total_bytes", report.total_bytes},
          {"used_bytes", if_walked(report.usage.used_bytes)},
          {"reclaimable_bytes", if_walked(report.reclaimable_bytes)},
          {"errors", json_of_findings(report.errors)},
          {"errors_left", json_of_findings(report.errors_left)},
          {"lost_and_found", adopted},
          {"advice", text_or_null(report.advice)}};
}

}  // namespace pmfuse

#include "tools/pmfusectl/prometheus.h"

#include <span>
#include <string_view>

#include <fmt/format.h>

#include "base/printable.h"

namespace pmfuse {
namespace {

// A name that ends with _total is a counter, and any other a gauge.
struct Metric {
  std::string_view name;
  const char* field;  // A JSON pointer.
  std::string_view help;
  const char* label = nullptr;  // If the field is an object, the label that its keys go in.
};

constexpr Metric kPoolMetrics[] = {
    {"size_bytes", "/pool_space/total_bytes", "Space in the pool."},
    {"free_bytes", "/pool_space/free_bytes", "Space in the pool that is free."},
    {"growable_bytes", "/pool_space/growable_bytes", "Space that 'pmfusectl grow' would add."},
    {"read_only", "/read_only", "1 if the mount is read-only."},
    {"stopped", "/stopped", "1 if some coffer is stopped or broken."},
    {"medium_failed", "/medium_failed", "1 if the pool could not be written to its medium."},
    {"bad_pages", "/bad_pages", "Pages with a known media error."},
    {"bad_checksums_total", "/bad_checksums", "Times that a page has failed its checksum."},
    {"unresolved_checksums", "/unresolved_checksums", "Those since the last scrub that met none."},
    {"scrub_state", "/scrub/states", "1 for the state of the last scrub.", "state"},
    {"scrub_damaged", "/scrub/damaged", "Findings of the last scrub."},
    {"reclaim_pending", "/reclaim_pending", "1 while space that a crash leaked is being sought."},
    {"cached_inodes", "/cached_inodes", "Inodes in the daemon's memory."},
    {"spare_threads", "/spare_threads", "Threads added because all the others were stuck."},
    {"enospc_errors_total", "/errors/enospc", "Calls that failed with ENOSPC."},
    {"edquot_errors_total", "/errors/edquot", "Calls that failed with EDQUOT."},
    {"eio_errors_total", "/errors/eio", "Calls that failed with EIO."},
    {"dropped_writebacks_total", "/errors/dropped_writebacks", "Failed writes of dirty pages."},
    {"lost_bytes_total", "/lost_bytes", "Bytes of dirty pages that could not be stored."},
    {"refused_faults_total", "/refused_faults", "Pages that got SIGBUS for want of space."},
    {"backlog_records", "/backlog/records", "Records that are not yet durable."},
    {"backlog_limit_records", "/backlog/limit", "Records that the backlogs can hold."},
    {"backlog_waits_total", "/backlog/waits", "Calls that found a backlog full."},
    {"persisted_records_total", "/persisted/records", "Records made durable."},
    {"intent_records_total", "/persisted/records_with_intent", "Records that needed an intent."},
    {"rounds_total", "/persisted/rounds", "Rounds of persisting."},
    {"intent_rounds_total", "/persisted/rounds_with_intent", "Rounds that needed an intent."},
    {"cleaner_moved_bytes_total", "/cleaned/moved_bytes", "Data that the cleaner has moved."},
    {"cleaner_returned_bytes_total", "/cleaned/returned_bytes", "Space given back to the pool."},
    {"flushed_lines_total", "/medium/flushed_lines", "Cache lines flushed."},
    {"streamed_bytes_total", "/medium/streamed_bytes", "Bytes copied and flushed in one pass."},
    {"fences_total", "/medium/fences", "Fences."},
    {"operations_total", "/operations", "Calls to the engine.", "operation"},
    {"requests_total", "/requests", "Requests from the kernel.", "request"},
};

constexpr Metric kCofferMetrics[] = {
    {"coffer_state", "/states", "1 for the state that the coffer is in.", "state"},
    {"coffer_frozen", "/frozen", "1 while calls wait for a check or a change of the coffer."},
    {"coffer_checksums", "/checksums", "1 if new files in the coffer get checksums."},
    {"coffer_quota_bytes", "/quota_bytes", "The coffer's quota, if it has one."},
    {"coffer_allocated_bytes", "/allocated_bytes", "The coffer's extents, however full."},
    {"coffer_used_bytes", "/used_bytes", "The part of those extents that is in use."},
    {"coffer_clients", "/clients", "Direct clients that are attached."},
    {"coffer_backlog_records", "/backlog_records", "Records that are not yet durable."},
    {"coffer_backlog_late_seconds", "/backlog_late_seconds", "How far the persister is behind."},
};

// `shown` comes from printable(). A parser gets the name itself back, except that bytes which are
// not text stay as \xNN, since the format must be UTF-8 and has no escape for them.
std::string label_text(std::string_view name, std::string_view shown) {
  std::string value;
  for (std::size_t at = 0; at < shown.size(); ++at) {
    const std::string_view rest = shown.substr(at);
    if (rest.starts_with("\\x0a")) {
      value += "\\n";
      at += 3;
      continue;
    }
    if (rest.starts_with("\\\\")) ++at;
    if (rest[0] == '\\' || rest[0] == '"') value += '\\';
    value += rest[0];
  }
  return fmt::format("{}=\"{}\"", name, value);
}

// The pool, or one coffer.
struct Subject {
  std::string labels;
  Json fields;
};

std::string sample_line(const Metric& metric, const std::string& labels, const Json& value) {
  if (!value.is_boolean() && !value.is_number()) return "";
  return fmt::format("pmfuse_{}{{{}}} {}\n", metric.name, labels,
                     value.is_boolean() ? (value.get<bool>() ? "1" : "0") : value.dump());
}

std::string family_text(const Metric& metric, std::span<const Subject> subjects) {
  std::string samples;
  for (const auto& [labels, fields] : subjects) {
    const Json::json_pointer field(metric.field);
    if (!fields.contains(field)) continue;
    if (metric.label == nullptr) {
      samples += sample_line(metric, labels, fields.at(field));
      continue;
    }
    for (const auto& [key, value] : fields.at(field).items())
      samples += sample_line(metric, labels + ',' + label_text(metric.label, key), value);
  }
  if (samples.empty()) return "";
  return fmt::format("# HELP pmfuse_{0} {1}\n# TYPE pmfuse_{0} {2}\n{3}", metric.name, metric.help,
                     metric.name.ends_with("_total") ? "counter" : "gauge", samples);
}

}  // namespace

std::string prometheus_text(const Json& stats) {
  Subject pool{label_text("pool", printable(stats.value("pool", ""))), stats};
  const std::string scrub_state = stats.value("scrub", Json::object()).value("state", "none");
  for (const char* const state : {"none", "running", "finished", "stopped"})
    pool.fields["scrub"]["states"][state] = scrub_state == state;
  std::vector<Subject> coffers;
  for (Json coffer : stats.value("coffers", Json::array())) {
    for (const char* const state : {"serving", "stopped", "broken"})
      coffer["states"][state] = coffer.value("state", "") == state;
    // The id keeps two series apart even if damage hides their paths.
    const std::string path = coffer["path"].is_string() ? coffer["path"].get<std::string>() : "";
    coffers.push_back({fmt::format("{},{},id=\"{}\"", pool.labels, label_text("coffer", path),
                                   coffer["id"].dump()),
                       coffer});
  }
  std::string text;
  for (const Metric& metric : kPoolMetrics) text += family_text(metric, {&pool, 1});
  for (const Metric& metric : kCofferMetrics) text += family_text(metric, coffers);
  return text;
}

}  // namespace pmfuse

#include "fuse/scrub.h"

#include <nlohmann/json.hpp>

#include "base/memory.h"
#include "base/printable.h"
#include "fuse/coffers/commands.h"

namespace pmfuse {
namespace {

Outcome<> outcome_of_start(const Result<>& started) {
  if (started) return {};
  if (started.error() == EAGAIN) return out_of_threads();
  return problem(started.error(), "the daemon is unmounting");
}

Json job_as_json(const JobStatus& job) {
  const char* const ending = job.result ? "finished" : "stopped";
  return {{"state", job.is_running ? "running" : ending},
          {"inodes", job.inodes_done},
          {"total_inodes", job.inodes_total},
          {"read_bytes", job.bytes_done},
          {"seconds", std::round(job.time_taken.count() * 1000) / 1000}};
}

struct FindingWords {
  const char* kind;
  const char* advice;
};

FindingWords words_for(ScrubFinding::Kind kind) {
  switch (kind) {
    case ScrubFinding::Kind::kBadChecksum:
      return {"checksum", "restore the file from a backup, or overwrite those bytes"};
    case ScrubFinding::Kind::kMediaError:
      return {"media", "restore the file from a backup, and check the device"};
    case ScrubFinding::Kind::kMetadata:
      return {"metadata", "run 'pmfusectl coffer check --repair' on the mount point"};
    case ScrubFinding::Kind::kSuperblock:
      return {"superblock", "unmount, and run fsck.pmfuse"};
  }
  return {};
}

Json finding_as_json(const ScrubFinding& finding) {
  Json ranges = Json::array();
  for (const FileRange& range : finding.ranges) {
    ranges.push_back({{"offset", std::uint64_t{range.begin}},
                      {"length", std::uint64_t{range.end - range.begin}}});
  }
  const FindingWords words = words_for(finding.kind);
  return {{"kind", words.kind},
          {"path", finding.path ? Json(printable(*finding.path)) : Json()},
          {"inode", finding.ino != 0 ? Json(std::uint64_t{finding.ino}) : Json()},
          {"coffer", finding.coffer},
          {"ranges", ranges},
          {"pool_offset", std::uint64_t{finding.damage.offset}},
          {"problem", finding.damage.what},
          {"advice", words.advice}};
}

}  // namespace

Json scrub_as_json(Scrubber& scrubber, bool with_findings) {
  const std::optional<ScrubStatus> status = scrubber.scrub_status(with_findings);
  Json json = job_as_json(status ? status->job : JobStatus{});
  if (!status) json["state"] = "none";
  json["damaged"] = status ? status->finding_count : 0;
  if (!with_findings) return json;
  json["added_checksums"] = status ? status->report.added_sums : 0;
  Json& findings = json["findings"] = Json::array();
  if (status)
    std::ranges::transform(status->report.findings, std::back_inserter(findings), finding_as_json);
  return json;
}

Outcome<std::string> start_scrub(const ControlCall& call) {
  Scrubber& scrubber = call.request.server().scrubber;
  call.request.session().workers().expect_to_block();
  const std::scoped_lock no_reshaping(call.request.server().reshaping_mutex);
  PMFUSE_TRY(outcome_of_start(scrubber.start_scrub()));
  return text_of(scrub_as_json(scrubber, /*with_findings=*/false));
}

Outcome<std::unique_lock<std::mutex>> keep_scrubs_away(const ControlCall& call) {
  std::unique_lock lock(call.request.server().reshaping_mutex);
  if (!call.request.server().scrubber.is_busy()) return lock;
  return problem(EBUSY,
                 "a scrub or 'coffer set --checksums' is running; try again later, or after "
                 "'pmfusectl scrub --stop'");
}

Outcome<std::string> stop_scrub(const ControlCall& call) {
  Scrubber& scrubber = call.request.server().scrubber;
  scrubber.stop_scrub();
  return text_of(scrub_as_json(scrubber, /*with_findings=*/false));
}

Outcome<std::string> scrub_status(const ControlCall& call) {
  return text_of(scrub_as_json(call.request.server().scrubber, call.arguments[0] == "findings"));
}

Outcome<> start_conversion(const ControlCall& call, CofferId id) {
  return outcome_of_start(call.request.server().scrubber.start_conversion(id));
}

Outcome<std::string> conversion_status(const ControlCall& call) {
  const auto id = static_cast<CofferId>(PMFUSE_TRY(number_in(call.arguments[0])));
  const std::optional<JobStatus> job = call.request.server().scrubber.conversion_status(id);
  if (!job) return problem(EINTR, "the pool has been unmounted meanwhile");
  if (!job->result) return coffer_problem(job->result.error());
  return text_of(job_as_json(*job));
}

}  // namespace pmfuse

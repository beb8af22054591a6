#include "volume/scrub/scrubber.h"

#include "base/cpu.h"
#include "base/log.h"
#include "volume/coffer_table.h"
#include "volume/scrub/conversion.h"
#include "volume/volume.h"

namespace pmfuse {

// A walk on a thread of its own.
class Scrubber::Job {
 public:
  ~Job() {
    progress.is_stopping = true;
    if (thread_.joinable()) thread_.join();
  }

  // Throws std::system_error.
  void start(std::function<Result<>()> work) {
    thread_ = std::thread([this, own_work = std::move(work)] {
      become_background_thread("pmfuse-scrub");
      result_ = own_work();
      end_ = Clock::now();
      is_running_ = false;
    });
  }

  bool is_running() const { return is_running_; }

  JobStatus status() const {
    const bool has_ended = !is_running_;
    const std::uint64_t done = progress.inodes_done;
    return {
        .is_running = !has_ended,
        .result = has_ended ? result_ : Result<>(),
        .inodes_done = done,
        .inodes_total = has_ended && result_ ? done : std::max(done, progress.inodes_total.load()),
        .bytes_done = progress.bytes_done,
        .time_taken = (has_ended ? end_ : Clock::now()) - start_};
  }

  WalkProgress progress;

 private:
  using Clock = std::chrono::steady_clock;

  const Clock::time_point start_ = Clock::now();
  std::atomic<bool> is_running_{true};
  // These two are the thread's for as long as it runs.
  Result<> result_;
  Clock::time_point end_;
  std::thread thread_;
};

Scrubber::Scrubber(Volume& volume) : volume_(volume) {}

Scrubber::~Scrubber() { stop_all(); }

Result<> Scrubber::start(Job& job, std::function<Result<>()> work) const {
  if (is_stopped_) return refuse(ENOTCONN);
  try {
    job.start(std::move(work));
    return {};
  } catch (const std::system_error&) {
    return refuse(EAGAIN);
  }
}

// Here and below, `job` ends up with the old job, which is awaited once the mutex is free.
Result<> Scrubber::start_scrub() {
  auto job = std::make_unique<Job>();
  const std::scoped_lock lock(mutex_);
  if (scrub_job_ && scrub_job_->is_running() && !scrub_job_->progress.is_stopping) return {};
  auto scrub = std::make_shared<Scrub>(volume_, job->progress);
  PMFUSE_TRY(start(*job, [this, scrub] {
    const std::uint64_t met_before = volume_.coffers().bad_checksums;
    const Result<> done = scrub->run();
    if (done && !scrub->has_found_bad_checksum()) resolved_checksums_ = met_before;
    const std::uint64_t findings = scrub->finding_count();
    log(findings == 0 ? LogLevel::kInfo : LogLevel::kWarning,
        "the scrub has {}, with {} finding(s)", done ? "finished" : "stopped", findings);
    return done;
  }));
  scrub_ = std::move(scrub);
  std::swap(scrub_job_, job);
  return {};
}

void Scrubber::stop_scrub() {
  const std::scoped_lock lock(mutex_);
  if (scrub_job_) scrub_job_->progress.is_stopping = true;
}

std::optional<ScrubStatus> Scrubber::scrub_status(bool with_report) {
  const std::scoped_lock lock(mutex_);
  if (!scrub_job_ && !earlier_scrub_) return std::nullopt;
  if (!scrub_job_) {
    return ScrubStatus{earlier_scrub_->job, earlier_scrub_->finding_count,
                       with_report ? earlier_scrub_->report : ScrubReport{}};
  }
  return ScrubStatus{scrub_job_->status(), scrub_->finding_count(),
                     with_report ? scrub_->report() : ScrubReport{}};
}

std::uint64_t Scrubber::unresolved_checksums() {
  const std::uint64_t resolved = resolved_checksums_;
  return volume_.coffers().bad_checksums - resolved;
}

Result<> Scrubber::start_conversion(CofferId id) {
  auto job = std::make_unique<Job>();
  const std::scoped_lock lock(mutex_);
  PMFUSE_TRY(start(*job, [this, id, &progress = job->progress] {
    return convert_files(volume_, id, progress);
  }));
  std::swap(conversions_[id], job);
  return {};
}

std::optional<JobStatus> Scrubber::conversion_status(CofferId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = conversions_.find(id);
  if (found != conversions_.end()) return found->second->status();
  const auto earlier = earlier_conversions_.find(id);
  return earlier != earlier_conversions_.end() ? std::optional(earlier->second) : std::nullopt;
}

bool Scrubber::is_busy() {
  const std::scoped_lock lock(mutex_);
  return (scrub_job_ && scrub_job_->is_running()) ||
         std::ranges::any_of(conversions_,
                             [](const auto& one) { return one.second->is_running(); });
}

void Scrubber::stop_all() {
  std::unique_ptr<Job> scrub_job;
  std::map<CofferId, std::unique_ptr<Job>> conversions;
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  std::swap(scrub_job_, scrub_job);
  std::swap(conversions_, conversions);
}

}  // namespace pmfuse

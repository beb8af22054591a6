// The threads that scrub a mounted pool (scrub.h) and convert its coffers (conversion.h), and what
// they have come to. There is one scrub at a time, and one conversion for each coffer.
#pragma once

#include <memory>
#include <set>
#include <thread>

#include "volume/scrub/scrub.h"

namespace pmfuse {

class Handover;

struct JobStatus {
  bool is_running;
  Result<> result;  // Once it has ended; EINTR if it was stopped.
  std::uint64_t inodes_done;
  std::uint64_t inodes_total;
  std::uint64_t bytes_done;
  std::chrono::duration<double> time_taken;
};

struct ScrubStatus {
  JobStatus job;
  std::uint64_t finding_count;
  ScrubReport report;  // Empty unless it was asked for.
};

class Scrubber {
 public:
  explicit Scrubber(Volume& volume);
  ~Scrubber();

  // The two that start give EAGAIN if there is no thread to be had, and ENOTCONN after stop_all().

  // Does nothing if one is running.
  Result<> start_scrub();
  // Does not wait for it to end.
  void stop_scrub();
  // Of the last one. Empty if there has been none in this mount.
  std::optional<ScrubStatus> scrub_status(bool with_report);
  // How often a bad checksum has been met since the start of the last whole scrub that met none.
  std::uint64_t unresolved_checksums();

  // Takes the place of an earlier one.
  Result<> start_conversion(CofferId id);
  std::optional<JobStatus> conversion_status(CofferId id);

  // True if some job may hold references in coffers.
  bool is_busy();
  // Waits for all the threads. It must come before the unmount.
  void stop_all();

  // No job may be running.
  void carry(Handover& handover);

 private:
  class Job;

  Result<> start(Job& job, std::function<Result<>()> work) const;

  Volume& volume_;
  std::atomic<std::uint64_t> resolved_checksums_{0};

  std::mutex mutex_;  // Guards the rest, and is never held while a thread is awaited.
  bool is_stopped_ = false;
  std::shared_ptr<Scrub> scrub_;
  std::unique_ptr<Job> scrub_job_;
  std::map<CofferId, std::unique_ptr<Job>> conversions_;
  // What the jobs before a handover came to, and the texts to which their findings point.
  std::optional<ScrubStatus> earlier_scrub_;
  std::map<CofferId, JobStatus> earlier_conversions_;
  std::set<std::string> damage_texts_;
};

}  // namespace pmfuse

#include "tools/pmfusectl/job.h"

#include <future>
#include <thread>

#include <fmt/format.h>

#include "base/sizes.h"
#include "tools/pmfusectl/progress_line.h"

namespace pmfuse {
namespace {

std::string job_progress_text(const Json& job) {
  const std::uint64_t total = std::max<std::uint64_t>(1, job.at("total_inodes"));
  const std::uint64_t damaged = job.value("damaged", std::uint64_t{0});
  return fmt::format(
      "{}% of the files, {} read{}",
      std::min<std::uint64_t>(99, job.at("inodes").get<std::uint64_t>() * 100 / total),
      format_size(job.at("read_bytes")), damaged != 0 ? fmt::format(", {} damaged", damaged) : "");
}

}  // namespace

Outcome<> await_job(std::string_view title, absl::FunctionRef<Outcome<Json>()> ask) {
  constexpr std::chrono::milliseconds kPauseMax{200};
  ProgressLine progress;
  for (std::chrono::milliseconds pause{1};; pause = std::min(kPauseMax, 2 * pause)) {
    const Json job = PMFUSE_TRY(ask());
    if (job.value("state", "") != "running") return {};
    if (progress.is_due()) progress.show(fmt::format("{}: {}", title, job_progress_text(job)));
    std::this_thread::sleep_for(pause);
  }
}

Outcome<Json> ask_with_progress(const std::string& directory, const ControlWords& words,
                                absl::FunctionRef<std::string()> describe) {
  std::future<Outcome<Json>> answer =
      std::async(std::launch::async, [&] { return ask_for_json(directory, words); });
  ProgressLine progress;
  while (answer.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (progress.is_due()) progress.show(describe());
  }
  return answer.get();
}

}  // namespace pmfuse

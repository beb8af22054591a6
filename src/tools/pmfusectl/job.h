// Waiting for a long job that the daemon does, such as a scrub.
#pragma once

#include <absl/functional/function_ref.h>

#include "tools/pmfusectl/answer.h"

namespace pmfuse {

// Asks until the job's `state` is no longer "running", and shows its progress on a terminal. It
// holds nothing open meanwhile, so the pool can be unmounted.
Outcome<> await_job(std::string_view title, absl::FunctionRef<Outcome<Json>()> ask);

// For a job that lasts as long as its command. `describe` may ask the daemon how far it has got.
Outcome<Json> ask_with_progress(const std::string& directory, const ControlWords& words,
                                absl::FunctionRef<std::string()> describe);

}  // namespace pmfuse

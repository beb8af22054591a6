// Runs a program that may be anything at all, to learn whether it could take the mount over.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pmfuse {

// The last line of a trial that has succeeded. An exit status of 0 would prove nothing.
inline constexpr std::string_view kTrialPassed = "ready to take over\n";

// The problem has what the program said. One that takes too long is killed.
Outcome<> run_trial(std::vector<std::string> words);

}  // namespace pmfuse

// One line on a terminal that says how far a slow command has got.
#pragma once

#include <unistd.h>

#include <chrono>
#include <string_view>

#include <fmt/format.h>

namespace pmfuse {

class ProgressLine {
 public:
  ProgressLine() = default;
  ~ProgressLine() { erase(); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Never off a terminal, nor in a command's first moments.
  bool is_due() const { return is_terminal_ && Clock::now() >= next_; }
  void show(std::string_view text) {
    fmt::print(stderr, "\r{}\033[K", text);
    is_shown_ = true;
    next_ = Clock::now() + kInterval;
  }
  void erase() {
    if (std::exchange(is_shown_, false)) std::fputs("\r\033[K", stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{250};

  const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point next_ = Clock::now() + kInterval;
  bool is_shown_ = false;
};

}  // namespace pmfuse

// The -o options that shape the kernel's side of a mount, and those that mount(8) passes to all.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "base/result.h"

namespace pmfuse {

enum class CacheMode { kWritethrough, kNone, kWriteback };
std::string_view name_of(CacheMode mode);

struct SessionOptions {
  // Under a writeback cache the kernel owns each file's size, which no client could then change.
  bool serves_direct_coffers() const {
    return direct && !read_only && cache != CacheMode::kWriteback;
  }

  CacheMode cache = CacheMode::kWritethrough;
  unsigned threads = 0;  // 0 suits the machine.
  std::chrono::microseconds busy_poll{50};
  bool read_only = false;
  bool sync = false;
  bool no_atime = false;
  bool no_directory_atime = false;
  bool strict_atime = false;
  bool allow_other = false;
  bool io_uring = false;
  bool direct = true;
  std::vector<std::string> for_libfuse;  // Passed on as they are; the last one wins.
};

// One element of an -o list: `name` or `name=value`.
class Option {
 public:
  explicit Option(std::string_view text) : text_(text) {}

  std::string_view text() const { return text_; }
  bool has_name(std::string_view name) const { return text_.substr(0, text_.find('=')) == name; }
  std::string_view value() const;
  Outcome<unsigned> number(unsigned least, unsigned most) const;
  // The refusal of this option, with `advice` on what to give instead.
  tl::unexpected<Problem> bad(std::string_view advice) const;

 private:
  std::string_view text_;
};

// Parses the arguments of every -o. Options that are not the session's go to `take_other`.
Outcome<SessionOptions> parse_session_options(
    const std::vector<std::string>& lists, absl::FunctionRef<Outcome<>(const Option&)> take_other);

}  // namespace pmfuse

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
  bool operator==(const SessionOptions&) const = default;

  // Under a writeback cache the kernel owns each file's size, which no client could then change.
  bool may_serve_clients() const { return direct && cache != CacheMode::kWriteback; }
  bool serves_clients() const { return may_serve_clients() && !read_only; }
  // The generic flags, as mount(2) takes them. They are all that a remount can change.
  unsigned long generic_flags() const;
  void set_generic_flags(unsigned long flags);

  CacheMode cache = CacheMode::kWritethrough;
  unsigned threads = 0;  // 0 suits the machine.
  std::chrono::microseconds busy_poll{50};
  bool read_only = false;
  bool sync = false;
  bool no_atime = false;
  bool no_directory_atime = false;
  bool strict_atime = false;
  bool no_suid = true;
  bool no_devices = true;
  bool no_exec = false;
  bool no_symlink_follow = false;
  bool allow_other = false;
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

// context= or one of its kin.
bool is_security_label(std::string_view option);

// The elements of the arguments of every -o. They point into `lists`.
std::vector<Option> split_options(const std::vector<std::string>& lists);
// Applies one option. False if it is not the session's.
Outcome<bool> take_session_option(SessionOptions& options, const Option& option);

// Parses the arguments of every -o. Options that are not the session's go to `take_other`.
Outcome<SessionOptions> parse_session_options(
    const std::vector<std::string>& lists, absl::FunctionRef<Outcome<>(const Option&)> take_other);

}  // namespace pmfuse

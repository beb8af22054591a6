#include "fuse/session/options.h"

#include <fuse_lowlevel.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <span>

#include <fmt/core.h>

namespace pmfuse {
namespace {

struct Switch {
  std::string_view text;
  bool SessionOptions::*member;
  bool value;
};

// An option that sets two members has two rows.
constexpr Switch kSwitches[] = {
    {"ro", &SessionOptions::read_only, true},
    {"rw", &SessionOptions::read_only, false},
    {"sync", &SessionOptions::sync, true},
    {"dirsync", &SessionOptions::sync, true},
    {"async", &SessionOptions::sync, false},
    {"noatime", &SessionOptions::no_atime, true},
    {"noatime", &SessionOptions::strict_atime, false},
    {"atime", &SessionOptions::no_atime, false},
    {"relatime", &SessionOptions::no_atime, false},
    {"relatime", &SessionOptions::strict_atime, false},
    {"strictatime", &SessionOptions::no_atime, false},
    {"strictatime", &SessionOptions::strict_atime, true},
    {"nostrictatime", &SessionOptions::strict_atime, false},
    {"nodiratime", &SessionOptions::no_directory_atime, true},
    {"diratime", &SessionOptions::no_directory_atime, false},
    {"allow_other", &SessionOptions::allow_other, true},
    {"noallow_other", &SessionOptions::allow_other, false},
    {"io_uring", &SessionOptions::io_uring, true},
    {"direct", &SessionOptions::direct, true},
    {"nodirect", &SessionOptions::direct, false},
};

constexpr std::string_view kForLibfuse[] = {"suid", "nosuid", "dev",   "nodev",
                                            "exec", "noexec", "debug", "auto_unmount"};
constexpr std::string_view kSecurityLabels[] = {"context", "fscontext", "defcontext",
                                                "rootcontext"};
// These speak to mount(8), ask for what is always so, or are hints that FUSE cannot take.
constexpr std::string_view kWithoutEffect[] = {"defaults",
                                               "auto",
                                               "noauto",
                                               "user",
                                               "users",
                                               "nouser",
                                               "owner",
                                               "group",
                                               "nofail",
                                               "_netdev",
                                               "comment",
                                               "silent",
                                               "loud",
                                               "norelatime",

                                               "lazytime",
                                               "nolazytime",
                                               "iversion",
                                               "noiversion",
                                               "symfollow",
                                               "nomand",
                                               "default_permissions"};

bool is_named_in(std::span<const std::string_view> names, const Option& option) {
  return std::any_of(names.begin(), names.end(),
                     [&](std::string_view name) { return option.has_name(name); });
}

// Cuts at the commas that are not in double quotes, where a security label keeps its own.
std::vector<Option> split(std::string_view list) {
  std::vector<Option> options;
  std::size_t start = 0;
  bool quoted = false;
  for (std::size_t i = 0; i <= list.size(); ++i) {
    if (i == list.size() || (list[i] == ',' && !quoted)) {
      if (i > start) options.emplace_back(list.substr(start, i - start));
      start = i + 1;
    } else if (list[i] == '"') {
      quoted = !quoted;
    }
  }
  return options;
}

bool take_switch(SessionOptions& options, const Option& option) {
  bool taken = false;
  for (const Switch& row : kSwitches) {
    if (row.text != option.text()) continue;
    options.*row.member = row.value;
    taken = true;
  }
  return taken;
}

Outcome<CacheMode> cache_mode_of(const Option& option) {
  for (const CacheMode mode : {CacheMode::kWritethrough, CacheMode::kNone, CacheMode::kWriteback}) {
    if (option.value() == name_of(mode)) return mode;
  }
  return option.bad("give writethrough, none or writeback");
}

// False if the option is not the session's.
Outcome<bool> take(SessionOptions& options, const Option& option) {
  const std::string_view text = option.text();
  if (text == "remount") return option.bad("a mount's options are fixed; unmount and mount again");
  if (text == "allow_root") {
    return option.bad("the kernel's caches would let every user in; use allow_other");
  }
  if (text == "io_uring" && FUSE_VERSION < FUSE_MAKE_VERSION(3, 18)) {
    return option.bad("it needs a build with libfuse 3.18 or later");
  }

  if (option.has_name("cache")) {
    options.cache = PMFUSE_TRY(cache_mode_of(option));
  } else if (option.has_name("threads")) {
    options.threads = PMFUSE_TRY(option.number(1, 1024));
  } else if (option.has_name("busy_poll")) {
    options.busy_poll = std::chrono::microseconds(PMFUSE_TRY(option.number(0, 10'000)));
  } else if (std::count(std::begin(kForLibfuse), std::end(kForLibfuse), text) != 0 ||
             (is_named_in(kSecurityLabels, option) && !option.value().empty())) {
    options.for_libfuse.emplace_back(text);
  } else {
    return take_switch(options, option) || is_named_in(kWithoutEffect, option) ||
           text.starts_with("x-") || text.starts_with("X-");
  }
  return true;
}

}  // namespace

std::string_view name_of(CacheMode mode) {
  if (mode == CacheMode::kWritethrough) return "writethrough";
  return mode == CacheMode::kNone ? "none" : "writeback";
}

std::string_view Option::value() const {
  const std::size_t equals = text_.find('=');
  return equals == std::string_view::npos ? "" : text_.substr(equals + 1);
}

Outcome<unsigned> Option::number(unsigned least, unsigned most) const {
  const std::string_view digits = value();
  unsigned parsed = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), parsed);
  if (error != std::errc() || end != digits.data() + digits.size() || parsed < least ||
      parsed > most) {
    return bad(fmt::format("give a whole number from {} to {}", least, most));
  }
  return parsed;
}

tl::unexpected<Problem> Option::bad(std::string_view advice) const {
  return problem(EINVAL, fmt::format("bad option '{}': {}", text_, advice));
}

Outcome<SessionOptions> parse_session_options(
    const std::vector<std::string>& lists, absl::FunctionRef<Outcome<>(const Option&)> take_other) {
  SessionOptions options;
  // Root's mounts start out like those of a kernel file system, not with FUSE's restrictions.
  if (geteuid() == 0) {
    options.allow_other = true;
    options.for_libfuse = {"suid", "dev"};
  }
  for (const std::string& list : lists) {
    for (const Option& option : split(list)) {
      if (!PMFUSE_TRY(take(options, option))) PMFUSE_TRY(take_other(option));
    }
  }
  return options;
}

}  // namespace pmfuse

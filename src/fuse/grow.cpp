#include "fuse/grow.h"

#include <sys/stat.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "fuse/services.h"

namespace pmfuse {

// The daemon enlarges the file that it has open, whatever has become of the path.
Outcome<std::string> serve_grow(const ControlCall& call) {
  Services& services = *call.request.server().services;
  std::optional<std::uint64_t> size_bytes;
  if (!call.arguments[0].empty()) size_bytes = PMFUSE_TRY(number_in(call.arguments[0]));
  struct stat own {};
  if (::fstat(services.medium().file().fd(), &own) != 0) return problem(errno);
  const std::string& meant = call.arguments[1];
  if (!meant.empty() && meant != fmt::format("{}:{}", own.st_dev, own.st_ino))
    return problem(EXDEV, "the mount has another pool");

  call.request.session().workers().expect_to_block();
  const Growth growth = PMFUSE_TRY(services.grow(size_bytes));
  return text_of({{"old_bytes", growth.old_bytes},
                  {"new_bytes", growth.new_bytes},
                  {"advice", growth.advice}});
}

}  // namespace pmfuse

#include "tools/fsck/output.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "format/superblock.h"

namespace pmfuse {

using Json = nlohmann::ordered_json;

void print_json(const CheckedPool& pool) {
  const FsckReport& report = pool.report;
  Json json = {{"pool", printable(pool.path)},
               {"uuid", uuid_of(pool.superblock)},
               {"label", printable(label_of(pool.superblock))},
               {"cleanly_unmounted", report.was_clean},
               {"full_check", report.walked},
               {"coffers", report.walked ? Json(report.usage.coffers) : Json()}};
  json.update(json_of(report));
  fmt::print("{}\n", json.dump(2));
}

void print_json_failure(const std::string& path, const Problem& cause) {
  const Json json = {{"pool", printable(path)},
                     {"status", "failed"},
                     {"exit_status", static_cast<int>(kOperationalError)},
                     {"advice", printable(cause.message)}};
  fmt::print("{}\n", json.dump(2));
}

}  // namespace pmfuse

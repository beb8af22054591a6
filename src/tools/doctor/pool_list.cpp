#include "tools/doctor/pool_list.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/printable.h"
#include "base/sizes.h"
#include "format/pool_search.h"
#include "format/superblock.h"
#include "media/device/pool_mounts.h"

namespace pmfuse {

void list_pools(const Environment& environment, Diagnosis& report) {
  const std::vector<FoundPool> pools = find_pools(environment.root).pools;
  const std::vector<MountEntry> mounts = read_mounts(environment.root + "/proc/self/mountinfo");
  for (const FoundPool& pool : pools) {
    const std::string path = pool.path.substr(environment.root.size());
    const std::string label = label_of(pool.superblock);
    std::string text =
        fmt::format("{}: {}, UUID={}", printable(path), format_size(pool.superblock.size_bytes),
                    uuid_of(pool.superblock));
    if (!label.empty()) text += ", LABEL=" + printable(label);
    const auto mount =
        std::ranges::find_if(mounts, [&](const MountEntry& one) { return is_mount_of(one, path); });
    if (mount != mounts.end()) text += ", mounted on " + printable(mount->mount_point);

    const bool has_twin = std::ranges::any_of(pools, [&](const FoundPool& other) {
      return &other != &pool && (other.superblock.uuid == pool.superblock.uuid ||
                                 (!label.empty() && label_of(other.superblock) == label));
    });
    if (has_twin) text += "; another pool has its label or UUID, so name it by its path";
    if (pool.growable_bytes != 0)
      text += fmt::format("; 'pmfusectl grow' can add {}", format_size(pool.growable_bytes));
    report.find(has_twin || pool.growable_bytes != 0 ? Verdict::kNote : Verdict::kGood, "Pools",
                std::move(text));
  }
}

}  // namespace pmfuse

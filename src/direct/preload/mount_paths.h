// The text that the mount table works with: the kernel's list of mounts, and paths below them.
// Nothing here allocates, since any program may be the caller.
#pragma once

#include <optional>
#include <string_view>

#include <absl/functional/function_ref.h>

namespace pmfuse::preload {

// What follows `directory` in `path`, which may have extra slashes and dots. "/" if nothing does.
std::optional<std::string_view> rest_below(std::string_view directory, std::string_view path);

// Its buffers are static, and mount_table_lock guards them. Without /proc nothing is visited.
void for_each_mount(absl::FunctionRef<void(std::string_view path, bool is_pmfuse)> visit);

}  // namespace pmfuse::preload

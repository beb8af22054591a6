// The process's table of mounts, read without allocating, since any program may be the reader.
#pragma once

#include <string_view>

#include <absl/functional/function_ref.h>

namespace pmfuse::preload {

// Under atlas_lock, which guards its buffer. Without /proc it visits nothing.
void for_each_mount(absl::FunctionRef<void(std::string_view path, bool is_pmfuse)> visit);

}  // namespace pmfuse::preload

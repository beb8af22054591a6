// A copy of the one function of libfmt that the layers below call. The shared libfmt would bring
// the shared libstdc++ into every process. This file must be compiled by itself.

#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace pmfuse::preload {

[[gnu::used]] std::string (*const own_vformat)(fmt::string_view, fmt::format_args) = fmt::vformat;

}  // namespace pmfuse::preload

// Sizes as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace pmfuse {

// Bytes, or a number such as 1.5 with K, M, G or T in either case and perhaps "iB" or "B". As in
// mkfs.ext4, all of these are powers of 1024.
Outcome<std::uint64_t> parse_size(std::string_view text);

// Such as "1.5 GiB".
std::string format_size(std::uint64_t bytes);

}  // namespace pmfuse

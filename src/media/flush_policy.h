// Which way of flushing suits a pool, and what it is worth when the power fails.
#pragma once

#include <string>

#include "base/result.h"
#include "media/hardware.h"
#include "media/mapped_medium.h"

namespace pmfuse {

// Resolves kAuto. A mode that is merely unsafe is allowed, and described as such; one that cannot
// work is refused.
Outcome<FlushMode> choose_flush_mode(FlushMode wanted, PoolKind kind, const Hardware& hardware);

// Resolves kAuto.
WriteSplit choose_write_split(WriteSplit wanted, const Hardware& hardware);

// Such as "devdax device on persistent memory".
std::string describe_backing(PoolKind kind, const Hardware& hardware);
std::string_view describe_flushing(FlushMode mode);
std::string_view describe_power_cut(FlushMode mode, PoolKind kind, const Hardware& hardware);

}  // namespace pmfuse

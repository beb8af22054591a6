// Finding space for one coffer in the others, its donors, when the pool has no free extent.
#pragma once

#include "volume/coffer_table.h"

namespace pmfuse {

// Has some other coffer give back an extent. False if none can. `needy` is null for a coffer that
// is yet to be made. The caller may hold inode locks of `needy`. `useless` is how many free extents
// the pool has already, which will not do.
bool ask_donors_for_extent(CofferTable& table, Coffer* needy, std::uint64_t useless = 0);

// The pages that the other coffers could give back to this one without moving anything.
std::uint64_t spare_pages_of_donors(CofferTable& table, CofferId needy);

}  // namespace pmfuse

// What the C API's mappings need of the rest of it.
#pragma once

namespace pmfuse::client {

// Held across a fork, so that the child can go on using the mappings that it inherits.
void lock_mappings();
void unlock_mappings();
void forget_missing_mappings();  // In the child.

}  // namespace pmfuse::client

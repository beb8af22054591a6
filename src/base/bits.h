// Sets that fit one word.
#pragma once

#include <bit>
#include <cstdint>

namespace pmfuse {

// Visits the positions of the set bits, in rising order.
template <class Visit>
void for_each_bit(std::uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

}  // namespace pmfuse

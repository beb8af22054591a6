// Damages file data in a pool that lies in a file, as a bad medium would.
#pragma once

#include <fstream>
#include <stdexcept>

#include "support/files.h"

namespace pmfuse {

// Flips the first of those bytes, which must be in the pool just once.
inline void flip_first_byte(const std::string& pool, const std::string& bytes) {
  const std::size_t at = read_file(pool).find(bytes);
  if (at == std::string::npos) throw std::runtime_error("the pool does not have those bytes");
  std::fstream(pool, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(at))
      .put(static_cast<char>(~bytes[0]));
}

}  // namespace pmfuse

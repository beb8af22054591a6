// For tests that look at where a file's bytes and checksums lie.
#pragma once

#include <fcntl.h>

#include "core/structures/sums.h"
#include "engine/fixture.h"

namespace pmfuse {

class BlocksTest : public EngineTest {
 protected:
  static constexpr int kPunchHole = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

  // In the durable view, after a sync. Holes are left out.
  std::vector<Block> blocks_of(Ino ino) {
    must(engine->sync());
    const Pool whole(*medium, engine->superblock());
    const Offset inode = whole.offset_of(ino);
    const View view(whole, kNoEpoch);
    const PmAttributes attributes = whole.inode(inode).twin.attributes;
    Blocks blocks(view, inode, attributes);
    std::vector<Block> found;
    for (std::uint64_t index = 0; index < pages_for(attributes.size_bytes); ++index) {
      if (const Block block = blocks.at(index); block.data != 0) found.push_back(block);
    }
    return found;
  }

  // How many of the file's bytes are in the pool and not covered by a checksum.
  std::uint64_t unchecked_bytes(Ino ino) {
    std::uint64_t bytes = 0;
    for (const Block& block : blocks_of(ino)) bytes += block.bytes - block.sum(*medium).bytes;
    return bytes;
  }

  void flip(Ino ino, std::uint64_t position) {
    for (const Block& block : blocks_of(ino)) {
      if (block.index != position / kPageBytes) continue;
      const Offset at = block.data + position % kPageBytes;
      const std::byte flipped = *medium->bytes_at(at) ^ std::byte{4};
      return medium->copy(at, &flipped, 1);
    }
    FAIL() << "no byte at " << position;
  }

  int read_error(Ino ino, std::uint64_t offset, std::size_t bytes) {
    std::vector<std::byte> buffer(bytes);
    return error_of(engine->read(ino, offset, buffer));
  }

  Ino file_with(std::string_view name, std::string_view data) {
    const Ino file = create(kRootIno, name);
    write(file, 0, data);
    return file;
  }

  Ino clone(Ino from, std::string_view name) {
    const Ino to = create(kRootIno, name);
    EXPECT_EQ(must(engine->copy_range(from, 0, to, 0, SIZE_MAX)),
              must(engine->get_attributes(from)).size_bytes);
    return to;
  }

  void remove(std::string_view name, Ino ino) {
    must(engine->unlink(kRootIno, name));
    engine->forget(ino);
  }

  void fill_the_pool() {
    const Ino filler = create(kRootIno, "filler");
    const std::string data = pattern(kMiB);
    std::uint64_t size = 0;
    for (Result<std::size_t> written = 0; written; written = try_write(filler, size, data))
      size += *written;
  }
};

}  // namespace pmfuse

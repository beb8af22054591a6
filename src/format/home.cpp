#include "format/home.h"

#include "format/checksum.h"

namespace pmfuse {

void write_home(Medium& medium, FlushSite site, CofferId id, const PmCoffer& header,
                const PmAttributes& root_attributes, std::uint64_t root_generation) {
  const Offset home = id * kExtentBytes;
  const Offset root = root_inode_at(id);
  medium.zero(home, root - home);
  medium.store(home, map_word(PageKind::kMap, id));
  for (Offset page = coffer_at(id); page < root; page += kPageBytes) {
    medium.store(map_word_at(page), map_word(PageKind::kReserved));
  }
  medium.copy(coffer_at(id), &header, sizeof header);
  medium.store(map_word_at(root), map_word(PageKind::kInodes, 1));

  PmInode inode{.selector = selector_word(root_generation, 0),
                .birth_time = root_attributes.change_time,
                .parent = {seal(root)}};
  PmTwin& twin = inode.twins[0];
  twin.attributes = root_attributes;
  twin.attributes.checksum = twin_checksum(twin, root, root_generation, inode.birth_time);
  medium.copy(root, &inode, sizeof inode);
  medium.flush(site, home, root + sizeof inode - home);
}

}  // namespace pmfuse

#include "core/structures/inode.h"

#include "format/checksum.h"

namespace pmfuse {

InodeState state_of(const PmTwin& twin) {
  if (twin.attributes.xattr_bytes == 0) return {twin.attributes};
  return {twin.attributes, std::make_shared<PmInlineXattrs>(twin.xattrs)};
}

InodeChange change_between(const InodeState& before, const InodeState& after) {
  const PmAttributes& was = before.attributes;
  const PmAttributes& is = after.attributes;
  // The times are last but for the device and the checksum.
  if (std::memcmp(&was, &is, offsetof(PmAttributes, access_time)) != 0 || was.device != is.device ||
      before.xattrs != after.xattrs) {
    return InodeChange::kAtomic;
  }
  const bool same_times = was.access_time == is.access_time && was.modify_time == is.modify_time &&
                          was.change_time == is.change_time;
  return same_times ? InodeChange::kNone : InodeChange::kTimes;
}

void initialise_inode(Draft& draft, Offset inode, std::uint64_t generation,
                      std::uint64_t birth_time) {
  const struct {
    std::uint64_t selector;
    std::uint64_t birth_time;
    std::array<PmLink, 3> links;
  } header{selector_word(generation, 0), birth_time};
  static_assert(sizeof header == offsetof(PmInode, twins));
  draft.copy_cached({inode, &header, sizeof header});
}

WrittenTwin write_twin(Medium& medium, Offset inode, const InodeState& state, bool is_new) {
  const std::uint64_t selector = medium.load(inode);
  const std::uint64_t generation = generation_of(selector);
  const unsigned index = is_new || twin_of(selector) != 0 ? 0 : 1;

  PmTwin twin{state.attributes};
  if (state.xattrs) twin.xattrs = *state.xattrs;
  twin.attributes.checksum =
      twin_checksum(twin, inode, generation, medium.load(inode + offsetof(PmInode, birth_time)));
  const Range range{twin_at(inode, index), state.xattrs ? sizeof twin : sizeof twin.attributes};
  medium.copy(range.offset, &twin, range.bytes);
  return {range, selector_word(generation, index)};
}

}  // namespace pmfuse

#include "verify/crashcheck/scratch_pool.h"

#include "core/persist/intent.h"
#include "format/checksum.h"
#include "format/superblock.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/mount_session.h"
#include "verify/crashcheck/observe.h"

namespace pmfuse::crashcheck {

namespace {

// A free extent holds whatever its last owner left. The most dangerous leftovers look like a
// coffer, so this function plants them: a map that is full, a header with a gate, and committed
// intents that would cut off the root's entries.
void plant_stale_coffer(Medium& medium, CofferId extent) {
  const Offset map = extent * kExtentBytes;
  medium.store(map, map_word(PageKind::kMap, extent));
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes)
    medium.store(map_word_at(page), map_word(PageKind::kInodes, all_slots(PageKind::kInodes)));

  const PmCoffer header{.epoch = seal(1),
                        .damaged = seal(1),
                        .quota_extents = seal(1),
                        .gate = {seal(root_inode_at(root_coffer_of(medium.size_bytes())))}};
  medium.copy(coffer_at(extent), &header, sizeof header);

  const PmCommitWord word = link_commit_word(root_link_of(root_inode_at(extent)), {}, 1);
  const std::array<std::uint64_t, 4> intent = {
      1 << 8 | PmIntent::kCommitted, intent_checksum({&word, 1}), word.target, word.value};
  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot)
    medium.copy(intent_at(extent, slot), intent.data(), sizeof intent);
}

}  // namespace

ScratchPool::ScratchPool(std::uint64_t medium_bytes, bool paged, std::uint64_t pool_bytes_max)
    : pool_bytes_max_(pool_bytes_max),
      medium_(medium_bytes, kMarker, {.paged = paged}),
      blank_(medium_.save()) {}

Outcome<> ScratchPool::reset(std::uint64_t seed, std::string_view setup, bool at_last_epoch,
                             bool checksums) {
  const std::uint64_t wanted = mix(mix(mix(seed, setup), at_last_epoch), checksums);
  if (ready_for_ == wanted) {
    medium_.rewind(ready_);
    return {};
  }
  ready_for_.reset();
  medium_.rewind(blank_);
  PMFUSE_TRY(
      format_pool(medium_, {.seed = seed, .checksums = checksums, .bytes_max = pool_bytes_max_}));
  const RewindableMedium::Checkpoint formatted = medium_.save();
  const auto space_of = [](Mount engine) { return must("statfs", engine->space()); };
  empty_pool_ = PMFUSE_TRY(mount(medium_, {.cpus = 1}).and_then(space_of));
  medium_.rewind(formatted);

  const Tree empty = PMFUSE_TRY(observe_read_only(medium_));
  MountSession session{script_of(setup), History(empty, 0, 0)};
  PMFUSE_TRY(run(session, medium_, empty, {.mount = {.cpus = 1}, .must_go_to_plan = true}));
  tree_ = PMFUSE_TRY(observe_read_only(medium_));
  PMFUSE_TRY(Contract(session.history, session.moment_ends.size()).judge(tree_));
  if (at_last_epoch) {
    for (const CofferId id : coffers_on(medium_)) medium_.store(epoch_at(id), seal(kEpochMax - 1));
  }
  for (CofferId extent = 0; extent < medium_.size_bytes() / kExtentBytes; ++extent) {
    if (extent * kExtentBytes >= pool_bytes_max_ ||
        medium_.load(first_table_word_at(extent)) == seal(kFreeExtent)) {
      plant_stale_coffer(medium_, extent);
    }
  }
  ready_ = medium_.save();
  ready_for_ = wanted;
  return {};
}

}  // namespace pmfuse::crashcheck

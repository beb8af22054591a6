#include "crashcheck/rig.h"

#include "crashcheck/inspect.h"
#include "crashcheck/observe.h"
#include "crashcheck/session.h"
#include "format/superblock.h"

namespace pmfuse::crashcheck {

Rig::Rig(std::uint64_t pool_bytes, bool paged)
    : medium_(pool_bytes, kMarker, {.paged = paged}), blank_(medium_.save()) {}

Outcome<> Rig::reset(std::uint64_t seed, std::string_view setup, bool at_last_epoch) {
  const std::uint64_t wanted = mix(mix(seed, setup), at_last_epoch);
  if (ready_for_ == wanted) {
    medium_.rewind(ready_);
    return {};
  }
  ready_for_.reset();
  medium_.rewind(blank_);
  PMFUSE_TRY(format_pool(medium_, {.seed = seed}));
  const RewindableMedium::Checkpoint formatted = medium_.save();
  const auto space_of = [](Mount engine) { return must("statfs", engine->space()); };
  empty_pool_ = PMFUSE_TRY(mount(medium_, {.cpus = 1}).and_then(space_of));
  medium_.rewind(formatted);

  const Tree empty = PMFUSE_TRY(observe_read_only(medium_));
  Session session{script_of(setup), History(empty, 0, 0)};
  PMFUSE_TRY(run(session, medium_, empty, {.mount = {.cpus = 1}}));
  tree_ = PMFUSE_TRY(observe_read_only(medium_));
  PMFUSE_TRY(Contract(session.history, session.moment_ends.size()).judge(tree_));
  if (at_last_epoch) {
    const Offset coffer = coffer_at(root_coffer_of(medium_.size_bytes()));
    medium_.store(coffer + offsetof(PmCoffer, epoch), seal(kEpochMax - 1));
  }
  ready_ = medium_.save();
  ready_for_ = wanted;
  return {};
}

}  // namespace pmfuse::crashcheck

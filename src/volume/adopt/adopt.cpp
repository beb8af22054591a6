#include "volume/adopt/adopt.h"

#include <list>

#include <absl/cleanup/cleanup.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "core/fs/clone.h"
#include "core/fs/inode_ops.h"
#include "volume/adopt/survey.h"
#include "volume/cleaner/donors.h"
#include "volume/gates.h"
#include "volume/preparation.h"
#include "volume/snapshot/teardown.h"
#include "volume/snapshot/tree_copy.h"

namespace pmfuse {
namespace {

// Each takes a word of the swap's intent.
constexpr std::size_t kInnerCoffersMax = PmIntent::kWordsMax - 5;

Problem why_not_adopted(int error) {
  switch (error) {
    case EINTR:
      return {error, "it was interrupted, and nothing has changed"};
    case EAGAIN:
      return out_of_threads().value();
    case ESTALE:
      return {error, "its coffer has just been changed or repaired; try again"};
    case ENOSPC:
      return {error, "the pool has filled up meanwhile; free some space"};
    case EDQUOT:
      return {error, "its name needs one more inode, and its coffer is at its quota"};
    default:
      return why_tree_work_failed(error);
  }
}

class Adoption {
 public:
  Adoption(CofferTable& table, Ino directory, std::string_view name, const CofferSettings& settings,
           SubtreeUse& use, const AdoptionProgress& gives_up)
      : table_(table),
        parent_id_(table.coffer_of(directory)),
        directory_(directory),
        name_(name),
        settings_(settings),
        use_(use),
        gives_up_(gives_up) {}

  Outcome<CofferId> run() {
    Teardown teardown(table_, parent_id_, /*is_snapshot=*/false);
    Outcome<> swapped = attempt(teardown);
    if (!swapped && swapped.error().error == ENOSPC && gather_extents())
      swapped = attempt(teardown);
    const absl::Cleanup let_all_in = [&] { table_.closed.open(); };
    PMFUSE_TRY(swapped);

    if (const Result<> freed = teardown.finish([] { return false; }); !freed) {
      log(LogLevel::kWarning,
          "coffer {} gets the old space of {} back only at the next mount, since freeing it "
          "failed: "
          "{}",
          parent_id_, printable(name_), plain_problem(freed.error()).message);
    }
    give_back_free_extents(table_, parent_id_);
    return id_;
  }

 private:
  std::uint64_t free_extents() const { return table_.extents.balance_of(parent_id_).free; }

  // Has the cleaners give back what they can. True if the pool then has enough.
  bool gather_extents() {
    while (free_extents() < survey_.extents &&
           ask_donors_for_extent(table_, nullptr, /*useless=*/free_extents())) {
    }
    return free_extents() >= survey_.extents;
  }

  // After a success the subtree stays closed, but for its name.
  Outcome<> attempt(Teardown& teardown) {
    PMFUSE_TRY(prepare_to_freeze(table_, parent_id_).map_error(why_not_adopted));
    CofferEntry& entry = *table_.entry_of(parent_id_);
    std::optional<FreezeGuard> freeze(std::in_place, table_, entry);
    Coffer& parent = *PMFUSE_TRY(entry.get().map_error(why_not_adopted));
    const auto halt =
        PMFUSE_TRY(parent.halt_clients(/*for_repair=*/false).map_error(why_not_adopted));
    Outcome<> verdict;
    PMFUSE_TRY(in_call(parent.begin_call(), [&](Call& call) {
                 return settle_frozen(call).map([&] { verdict = examine(call); });
               }).map_error(why_not_adopted));
    PMFUSE_TRY(verdict);

    table_.closed.close(parent_id_, table_.pool.ino_of(top_));
    const std::uint64_t serial = parent.serial;
    if (!parent.fs().is_shared) freeze.reset();
    // The call lasts until the swap, and so keeps away whoever would freeze the coffer.
    const Result<> done = in_call(
        freeze ? parent.begin_call() : table_.enter(parent_id_), [&](Call& call) -> Result<> {
          if (Coffer::of(call).serial != serial) return refuse(ESTALE);
          return with_transaction(
              call, [&](Transaction& transaction) { return copy_and_swap(transaction, teardown); });
        });
    done ? table_.closed.open_top() : table_.closed.open();
    return done.map_error([&](int error) {
      return error == EDQUOT && id_ != 0
                 ? too_large_for_quota(extents_for(settings_.quota_bytes) + 1)
                 : why_not_adopted(error);
    });
  }

  Outcome<> examine(Call& call) {
    FileSystem& fs = call.fs;
    const Pin directory = PMFUSE_TRY(call.pin_directory(directory_).map_error(why_not_adopted));
    const NameIndex::Position position = entries_of(*directory).locate(fs.view(), name_);
    if (position.entry == 0) return problem(ENOENT);
    if (position.target.tag() != S_IFDIR >> 12) return problem(ENOTDIR, "it is not a directory");
    top_ = call.pin_target(*directory, position.target)->offset;
    const PmAttributes attributes = fs.pool.inode(top_).twin.attributes;
    if ((attributes.flags & PmAttributes::kMountPoint) != 0)
      return problem(EEXIST, "it is a coffer already; 'pmfusectl coffer set' changes one");
    if (is_in_snapshot(attributes.feature_flags))
      return problem(EROFS, "it is part of a snapshot; adopt a directory above that, or a clone");
    if (fs.mode == CofferMode::kDirect)
      return problem(EPERM, "a direct coffer cannot hold another coffer");

    const std::vector<Offset> of_clients = Coffer::of(call).inodes_of_clients();
    std::unordered_set<Offset> held(of_clients.begin(), of_clients.end());
    for (const HeldInode& one : fs.held_inodes()) held.insert(one.inode);
    survey_ = survey_subtree(fs, top_, held);
    PMFUSE_TRY(check_fits());
    PMFUSE_TRY(check_inner_coffers());
    return survey_.held.empty() ? Outcome<>() : note_use(fs, of_clients);
  }

  std::string shown(const std::string& path) const { return printable(std::string(name_) + path); }

  Problem too_large_for_quota(std::uint64_t extents) const {
    return {EDQUOT, fmt::format("it needs {}, which is more than the quota of {}",
                                format_size(extents * kExtentBytes),
                                format_size(extents_for(settings_.quota_bytes) * kExtentBytes))};
  }

  Outcome<> check_fits() const {
    if (survey_.linked_outside) {
      return problem(EXDEV,
                     fmt::format("{} has a hard link outside it, and no link can join two coffers; "
                                 "'find -samefile' shows its names",
                                 shown(*survey_.linked_outside)));
    }
    if (settings_.quota_bytes != 0 && survey_.extents > extents_for(settings_.quota_bytes))
      return tl::unexpected(too_large_for_quota(survey_.extents));
    if (survey_.extents <= free_extents()) return {};
    return problem(ENOSPC,
                   fmt::format("its copy needs {} of free extents, and the pool has {}; free "
                               "some space",
                               format_size(survey_.extents * kExtentBytes),
                               format_size(free_extents() * kExtentBytes)));
  }

  Outcome<> check_inner_coffers() const {
    if (!survey_.gates.empty() && settings_.mode == CofferMode::kDirect)
      return problem(EPERM, "it holds a coffer, which a direct coffer cannot");
    if (survey_.gates.size() > kInnerCoffersMax) {
      return problem(EMLINK, fmt::format("it holds {} coffers, and at most {} can move with it",
                                         survey_.gates.size(), kInnerCoffersMax));
    }
    for (const Gate& gate : survey_.gates) {
      if (table_.gate_of(gate.coffer) != gate.inode) return tl::unexpected(why_not_changed(EIO));
    }
    return {};
  }

  // `of_clients` is sorted.
  tl::unexpected<Problem> note_use(const FileSystem& fs, const std::vector<Offset>& of_clients) {
    for (const Offset inode : survey_.held) {
      use_.held.push_back(table_.pool.ino_of(inode));
      use_.is_by_client |= std::ranges::binary_search(of_clients, inode);
    }
    std::ranges::sort(use_.held);
    for (const Gate& gate : survey_.gates) use_.coffers.push_back(gate.coffer);
    use_.path = path_in_frozen_coffer(fs, top_);
    // At its next call, a client then lets go of the directories that it has only cached.
    if (use_.is_by_client) table_.directory_changes.report_all();
    return problem(EBUSY, fmt::format("{} is in use: {}", shown(survey_.held_path),
                                      use_.is_by_client ? "a direct client has files there; end it"
                                                        : "it is open, mapped or watched"));
  }

  Result<> copy_and_swap(Transaction& transaction, Teardown& teardown) {
    Call& call = transaction.call;
    // This is all the space that the parent must find, so nothing is tried again after it.
    const Pin gate = transaction.new_inode(S_IFDIR);
    const std::optional<CofferId> home = table_.extents.take_home();
    if (!home) return refuse(ENOSPC);
    id_ = *home;
    // Without a gate it goes as a deleted coffer does. A failed medium fails every later call.
    bool has_gate = false;
    const absl::Cleanup release = [&] {
      if (!has_gate) std::ignore = table_.extents.release_coffer(id_);
    };
    const std::vector<Gate> inner_gates = PMFUSE_TRY(fill_new_coffer(call));
    std::unique_ptr<Coffer> coffer = PMFUSE_TRY(open_new_coffer(table_, id_));

    // A repair of an inner coffer must not meet a link to its gate that it does not expect.
    std::list<FreezeGuard> frozen;
    for (const Gate& inner : inner_gates)
      PMFUSE_TRY(table_.check_no_client_is_stopped(inner.coffer));
    for (const Gate& inner : inner_gates)
      frozen.emplace_back(table_, *table_.entry_of(inner.coffer));
    const WriteLock rename_lock(call, call.fs.rename_lock);
    const Pin directory = PMFUSE_TRY(call.pin_directory(directory_));
    const WriteLock lock(call, *directory);
    const NameIndex::Position position = entries_of(*directory).locate(call.fs.view(), name_);
    if (position.entry == 0 || position.target.offset() != top_) return refuse(ENOENT);
    Pin top = call.pin_target(*directory, position.target);

    transaction.edit(*directory);  // Only for the order: its names and times stay as they are.
    PmAttributes& attributes = transaction.edit(*gate).attributes;
    attributes.link_count = 2;
    attributes.flags = PmAttributes::kMountPoint;
    attributes.device = id_;
    Draft& draft = transaction.draft();
    draft.set(parent_link_of(gate->offset), Pointer(directory->offset));
    entries_of(*directory).put(draft, position, gate->pointer());
    draft.set(gate_link_at(id_), Pointer(gate->offset));
    for (const Gate& inner : inner_gates)
      draft.set(gate_link_at(inner.coffer), Pointer(inner.inode));
    table_.directory_changes.report_all();
    has_gate = true;
    publish_gate(transaction);

    CofferEntry& entry = table_.make_entry(id_);
    frozen.emplace_back(table_, entry);
    entry.coffer = std::move(coffer);
    table_.set_gate(id_, gate->offset);
    for (const Gate& inner : inner_gates) table_.set_gate(inner.coffer, inner.inode);
    call.coordination.finish_inode(*gate);
    teardown.begin(call, std::move(top));
    return {};
  }

  // Returns the copies of the inner gates. The coffer is opened just for this, with no thread and
  // no store, since the copy rewrites its root behind the inode cache.
  Result<std::vector<Gate>> fill_new_coffer(Call& in_parent) {
    PMFUSE_TRY(claim_home(in_parent, id_, settings_, {.mode = S_IFDIR, .link_count = 2}));
    table_.extents.set_quota(id_, extents_for(settings_.quota_bytes));
    const std::unique_ptr<Coffer> bare = CofferFactory().open(
        table_, table_.pool_of(id_), {.epoch = kNoEpoch, .mode = CofferMode::kSync});
    Call call = PMFUSE_TRY(bare->begin_call());
    if (survey_.needs_clones) PMFUSE_TRY(enable_sharing(call));
    const SnapshotHooks hooks{
        .gives_up = [&](std::uint64_t done) { return gives_up_(done, survey_.inodes); }};
    TreeCopy tree(
        call, in_parent.fs, top_, [&](Offset page) { return survey_.shared.contains(page); },
        hooks);
    tree.build();
    tree.persist();
    table_.extents.reread(id_);  // Gives back the extents that were taken and never claimed.
    return tree.gates();
  }

  CofferTable& table_;
  const CofferId parent_id_;
  const Ino directory_;
  const std::string_view name_;
  const CofferSettings& settings_;
  SubtreeUse& use_;
  const AdoptionProgress& gives_up_;

  Offset top_ = 0;
  TreeSurvey survey_;
  CofferId id_ = 0;  // Of the new coffer, once it has a home.
};

}  // namespace

Outcome<CofferId> adopt_directory(Volume& volume, Ino directory, std::string_view name,
                                  const CofferSettings& settings, SubtreeUse& use,
                                  const AdoptionProgress& gives_up) {
  use = {};
  CofferTable& table = volume.coffers();
  PMFUSE_TRY(check_name(name).map_error(plain_problem));
  if (settings.quota_bytes > kPoolBytesMax) return problem(EINVAL);
  const std::scoped_lock one_at_a_time(table.creation_mutex);
  if (table.ids().size() >= kCoffersMax)
    return problem(EMLINK, fmt::format("a pool holds at most {} coffers", kCoffersMax));
  return Adoption(table, directory, name, settings, use, gives_up).run();
}

}  // namespace pmfuse

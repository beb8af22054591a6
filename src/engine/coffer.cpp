#include "engine/coffer.h"

#include <ctime>

#include "alloc/list_allocator.h"
#include "alloc/maps.h"
#include "engine/cleaning.h"
#include "engine/clients.h"
#include "engine/coffers.h"
#include "engine/rules.h"
#include "share/map_allocator.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

Persister::Options persister_options(const Coffer& coffer) {
  const MountOptions& options = coffer.options;
  // These never queue a record. Any other sync coffer may be made async.
  if (options.sync || coffer.opened.epoch == kNoEpoch || coffer.mode == CofferMode::kDirect)
    return {.threads = 0, .queues = 1, .backlog_records = 1};
  // A backlog takes memory, and there may be many coffers.
  const unsigned records = coffer.id == coffer.pool.root_coffer()
                               ? options.backlog_records
                               : std::min(options.backlog_records, 2048U);
  return {options.persisters, options.persist_interval, cpus_of(options), records};
}

std::unique_ptr<Sharing> sharing_for(Coffer& coffer) {
  const bool is_wanted = coffer.mode == CofferMode::kDirect &&
                         coffer.options.shares_direct_coffers && !coffer.options.read_only;
  return is_wanted ? start_sharing(coffer) : nullptr;
}

Census census_for(const Coffer& coffer) {
  if (!coffer.sharing) return Census(coffer.pool.extent_count());
  const SharedBlock& block = coffer.sharing->block;
  return {coffer.pool.extent_count(), block.header().has_census, block.census()};
}

std::unique_ptr<Allocator> allocator_for(Coffer& coffer) {
  if (coffer.sharing) {
    return std::make_unique<MapAllocator>(
        *coffer.sharing, coffer.census, coffer.options.separate_heads,
        [&coffer](const Damage& damage) { coffer.health.report(damage); });
  }
  return std::make_unique<ListAllocator>(coffer.pool, *coffer.coffers.extents,
                                         cpus_of(coffer.options), coffer.options.separate_heads);
}

}  // namespace

Coffer::Coffer(Coffers& all, const Pool& own_pool, const OpenedCoffer& opened_as,
               std::unique_ptr<Sharing> as_client)
    : coffers(all),
      options(all.options),
      pool(own_pool),
      id(pool.coffer()),
      opened(opened_as),
      mode(opened.mode),
      sharing(as_client ? std::move(as_client) : sharing_for(*this)),
      census(census_for(*this)),
      health(pool, options.read_only || opened.was_damaged,
             sharing ? &sharing->block.header().is_stopped : nullptr),
      allocator(allocator_for(*this)),
      slots(pool.medium(), id, sharing != nullptr),
      persister({pool.medium(), *allocator, sharing ? nullptr : coffers.generations.get(), slots,
                 health, sharing != nullptr},
                persister_options(*this)),
      nodes(persister, ranges, sharing.get()),
      tallies(cpus_of(options)) {
  rename_lock.is_shared = sharing != nullptr;
  if (opened.was_damaged)
    health.report({coffer_at(id), "an earlier mount found damage that has not been repaired"});
  if (opened.needs_reclaim) {
    census.begin();
    reclaim.extents_to_sweep = coffers.extents->extents_of(id);
  }

  // A pin reports to the census, which waits only for calls that have a seat.
  const Sitting sitting(sharing.get());
  if (!sitting) throw DaemonGone{};
  Pin pinned = try_pin(root_inode_at(id));
  const bool is_directory = pinned && pinned->is_directory();
  pinned.keep();
  if (!is_directory) throw Damage{root_inode_at(id), "the root directory is missing"};
  if (sharing) coffers.list_sharing(*sharing, true);
}

Coffer::~Coffer() {
  if (sharing) coffers.list_sharing(*sharing, false);
}

Result<> Coffer::close() {
  const bool has_leaks = sharing && !settle_clients();
  if (!sharing) {
    for (Node* const orphan : nodes.take_orphans()) destroy(*orphan);
  }
  persister.stop_threads();
  if (options.read_only || opened.was_damaged) return {};
  PMFUSE_TRY(persister.drain());
  // Unfinished reclaim resumes at the next mount.
  if (has_leaks || health.is_stopped() || census.is_active()) return {};
  if (!mark_clean(pool)) return refuse(EIO);
  return {};
}

ExtentTable::Balance Coffer::balance() const {
  return sharing ? sharing->steward->balance() : coffers.extents->balance_of(id);
}

std::uint64_t Coffer::take_generation() {
  return sharing ? sharing->take_generation() : coffers.generations->take();
}

std::uint64_t Coffer::now() const {
  if (options.clock != nullptr) return pack_time(options.clock());
  timespec time{};
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return pack_time({time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)});
}

Offset Coffer::offset_of(Ino ino) const {
  const Offset inode = coffers.offset_of(ino);
  return pool.can_hold(inode, kInodeBytes) ? inode : 0;
}

Stat Coffer::stat_of(const Node& node) const {
  const PmAttributes& attributes = node.attributes();
  // Archivers take a file with no sectors to be all holes, so inline data counts as one.
  const bool has_inline_data =
      node.type == S_IFREG && (attributes.flags & PmAttributes::kInlineData) != 0;
  return {.ino = ino_of(node.offset),
          .generation = node.generation,
          .mode = attributes.mode,
          .link_count = attributes.link_count,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .device = attributes.device,
          .size_bytes = node.is_directory() ? kPageBytes : attributes.size_bytes,
          .sectors = has_inline_data ? 1 : attributes.page_count * (kPageBytes / 512),
          .access_time = unpack_time(attributes.access_time),
          .modify_time = unpack_time(attributes.modify_time),
          .change_time = unpack_time(attributes.change_time),
          .birth_time = unpack_time(node.birth_time),
          .has_xattrs = hint_of(attributes) || !Xattrs(node.offset).is_empty(view(), node.state),
          .is_shared = sharing != nullptr};
}

bool Coffer::load(Offset inode, Node& node) {
  if (!is_allocated_inode(pool, inode)) return false;
  const InodeImage image = pool.inode(inode);
  if (image.twin.attributes.link_count == 0) throw Damage{inode, "an inode has no links"};
  node.offset = inode;
  node.generation = image.generation;
  node.birth_time = image.birth_time;
  node.type = image.twin.attributes.mode & S_IFMT;
  node.state = state_of(image.twin);
  node.may_have_capability = !Xattrs(inode).is_empty(view(), node.state);
  node.is_live.store(true, std::memory_order_relaxed);
  census.report_inode(inode);
  return true;
}

Pin Coffer::try_pin(Offset inode, Evidence evidence) {
  const auto make = [&](Node& node) {
    return sharing ? load_shared(inode, evidence, node) : load(inode, node);
  };
  return {*this, nodes.acquire(inode, make, evidence)};
}

Result<Pin> Coffer::pin(Ino ino) {
  Pin node = try_pin(offset_of(ino));
  if (!node) return refuse(ESTALE);
  return node;
}

Result<Pin> Coffer::pin_directory(Ino ino) {
  Result<Pin> node = pin(ino);
  if (node && !(*node)->is_directory()) return refuse(ENOTDIR);
  return node;
}

Result<Pin> Coffer::pin_file(Ino ino) {
  Result<Pin> node = pin(ino);
  if (node && (*node)->type != S_IFREG) return refuse((*node)->is_directory() ? EISDIR : EINVAL);
  return node;
}

Pin Coffer::pin_target(const Node& directory, Pointer target) {
  Pin node = try_pin(target.offset(), Evidence::kName);
  if (!node || target_of(*node) != target)
    throw Damage{target.offset(), "a name points to no such inode"};
  // With this check a damaged tree has no loop to follow.
  if (node->is_directory() &&
      (node->offset == root_inode_at(id) ||
       view().get(parent_link_of(node->offset)) != Pointer(directory.offset))) {
    throw Damage{node->offset, "a directory has another parent"};
  }
  return node;
}

void Coffer::release(Node& node, std::uint64_t references) {
  // Anyone may use the pool's root without a reference, so its count means nothing.
  if (node.offset == root_inode_at(pool.root_coffer())) return;
  if (sharing) return release_shared(node, references);
  if (!nodes.release(node, references)) return;
  ++destructions_;
  destroy(node);
  if (--destructions_ == 0) destruction_done_.notify_all();
  std::ignore = nodes.release(node, 1);
}

Stat Coffer::keep(Pin& node) const {
  const std::shared_lock lock(*node);
  const Stat stat = stat_of(*node);
  node.keep();
  return stat;
}

// In a direct coffer, reclaim could pin the inode by number in the middle of its removal.
bool Coffer::retire_if_unshared(Node& node) {
  return !(sharing && census.is_active()) && nodes.retire_if_unshared(node);
}

void Coffer::hand_over(Node& node) {
  const bool is_orphan = node.attributes().link_count == 0;
  // Live first, or a thread that found the inode pinned would make it a second node.
  node.is_live.store(true, std::memory_order_release);
  if (sharing) sharing->entry(node.offset).set_born(sharing->client, is_orphan);
}

std::vector<HeldInode> Coffer::held_inodes() const {
  std::vector<HeldInode> held = nodes.held();
  // The coffer itself holds its root.
  for (HeldInode& one : held) one.references -= one.inode == root_inode_at(id) ? 1 : 0;
  std::erase_if(held, [](const HeldInode& one) { return one.references == 0; });
  return held;
}

bool Coffer::hold_again(Offset inode, std::uint64_t generation, std::uint64_t references) {
  try {
    const Pin node = try_pin(inode);
    // A repair may have had to make the root anew, and it is still the root.
    if (!node || (node->generation != generation && inode != root_inode_at(id))) return false;
    return nodes.acquire(
               inode, [](Node&) { return false; }, Evidence::kNumber, references) != nullptr;
  } catch (const Damage& damage) {
    health.report(damage);
    return false;
  }
}

bool Coffer::ask_for_room() {
  return sharing ? sharing->steward->make_room() : make_room(coffers, this);
}

// Frees an inode that nothing can reach. If that fails it leaks, for fsck or reclaim to find.
void Coffer::destroy(Node& node) {
  if (!health.is_writable()) return;
  try {
    Change change(*this);
    free_inode(change, node);
    change.commit();
  } catch (const Damage& damage) {
    health.report(damage);
  } catch (const DaemonGone&) {
    return;
  }
}

bool Coffer::is_access_due(const Node& node) const {
  if (options.atime == AtimeMode::kNever || !health.is_writable()) return false;
  const PmAttributes& attributes = node.attributes();
  const std::uint64_t time = now();
  if (time == attributes.access_time) return false;
  constexpr std::int64_t kDaySeconds = 86400;
  return options.atime == AtimeMode::kStrict ||
         attributes.access_time <= std::max(attributes.modify_time, attributes.change_time) ||
         unpack_time(time).seconds - unpack_time(attributes.access_time).seconds >= kDaySeconds;
}

void Coffer::record_access(Node& node) {
  try {
    const std::scoped_lock lock(node);
    Change change(*this);
    change.edit(node).attributes.access_time = change.now();
    change.commit();
  } catch (const Damage& damage) {
    health.report(damage);  // The read itself can go on.
  }
}

Result<> check_name(std::string_view name) {
  if (name.empty()) return refuse(ENOENT);
  if (name.size() > kNameBytesMax) return refuse(ENAMETOOLONG);
  const bool has_separator =
      std::ranges::any_of(name, [](char c) { return c == '/' || c == '\0'; });
  if (has_separator || name == "." || name == "..") return refuse(EINVAL);
  return {};
}

}  // namespace pmfuse

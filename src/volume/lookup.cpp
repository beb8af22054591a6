// Finding inodes across coffers: through a gate, or by number alone.
#include "core/alloc/maps.h"
#include "volume/coffer_table.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// The gate above an inode that is a coffer's root, or else 0.
Offset gate_above(const CofferTable& table, Ino ino) {
  if (!table.has_gates()) return 0;
  const CofferId id = table.coffer_of(ino);
  return table.pool.offset_of(ino) == root_inode_at(id) ? table.gate_of(id) : Offset{};
}

// The coffer behind a gate. Takes back the caller's reference to the gate.
Result<Gate> resolve_gate(CofferTable& table, Ino ino) {
  const auto resolve = [&]() -> Result<Gate> {
    Call call = PMFUSE_TRY(table.enter_coffer_of(ino));
    try {
      const Pin gate = PMFUSE_TRY(call.pin(ino));
      const ReadLock lock(call, *gate);
      if (gate->attributes().link_count == 0) return refuse(ENOENT);
      if (!gate->is_mount_point()) return refuse(ESTALE);  // A repair has come in between.
      const CofferId id = gate->attributes().device;
      if (table.coffer_behind(gate->offset) == id) return Gate{gate->offset, id};
      // A broken coffer may not know its own gate. A repair will need it.
      if (id == table.pool.root_coffer() || table.gate_of(id) != 0 ||
          std::ranges::count(table.ids(), id) == 0) {
        throw Damage{gate->offset, "a gate leads to no coffer"};
      }
      table.set_gate(id, gate->offset);
      return Gate{gate->offset, id};
    } catch (...) {
      return call.fail();
    }
  };
  const Result<Gate> gate = resolve();
  table.forget(ino, 1);
  return gate;
}

// +1. The root directory behind a gate. ESTALE if the coffer has just been deleted.
Result<Stat> root_behind(Volume& volume, const Gate& gate) {
  const CofferTable& table = volume.coffers();
  const Ino ino = table.pool.ino_of(root_inode_at(gate.coffer));
  Call call = PMFUSE_TRY(volume.begin_call(ino, Operation::kLookup));
  try {
    if (call.fs.id != gate.coffer || table.gate_of(gate.coffer) != gate.inode)
      return refuse(ESTALE);
    Pin root = PMFUSE_TRY(call.pin(ino));
    return call.hand_over(root);
  } catch (...) {
    return call.fail();
  }
}

// +1. An inode with no name does not count, and neither does a gate.
Result<Stat> give_if_named(Call& call, Pin inode) {
  if (!inode) return refuse(ESTALE);
  const ReadLock lock(call, *inode);
  const Stat stat = call.stat_of(*inode);
  if (stat.link_count == 0 || stat.is_mount_point) return refuse(ESTALE);
  inode.give_to_caller();
  return stat;
}

// Only reclaim tells a file from a leaked inode.
Result<Stat> find_by_number(Call& call, Ino ino) {
  try {
    const Offset inode = call.fs.pool.offset_of(ino);
    if (inode == 0) return refuse(ESTALE);
    Reclaim& reclaim = Coffer::of(call).reclaim();
    if (!call.fs.marks.is_marked(inode) || reclaim.must_mark_afresh()) reclaim.finish(call);
    if (!call.fs.marks.is_marked(inode)) return refuse(ESTALE);
    return give_if_named(call, call.try_pin(inode));
  } catch (...) {
    return call.fail();
  }
}

Result<Stat> find_by_number_with_clients_halted(CofferTable& table, Ino ino) {
  CofferEntry* const entry = table.entry_of(table.coffer_of(ino));
  if (entry == nullptr) return refuse(ESTALE);
  PMFUSE_TRY(table.check_no_client_is_stopped(entry->id));
  const FreezeGuard freeze(table, *entry);
  if (!entry->coffer) return refuse(ESTALE);
  const auto halt = PMFUSE_TRY(entry->coffer->halt_clients(/*for_repair=*/false));
  Call call = PMFUSE_TRY(entry->coffer->begin_call());
  return find_by_number(call, ino);
}

// +1. Like Engine::lookup(), but it waits for a directory that is being adopted.
Result<Stat> look_up_when_open(Volume& volume, Ino directory, std::string_view name) {
  for (ClosedSubtree& closed = volume.coffers().closed;;) {
    const std::uint64_t openings = closed.openings();
    Result<Stat> found = volume.Engine::lookup(directory, name);
    if (!found || (!closed.hides(found->ino) && closed.openings() == openings)) return found;
    volume.forget(found->ino);
    closed.await_top(found->ino);
  }
}

Result<Stat> find_by_number_in(Volume& volume, Ino ino) {
  {
    Call call = PMFUSE_TRY(volume.begin_call(ino, Operation::kLookup));
    if (call.coordination.is_single_process) return find_by_number(call, ino);
    // A client's new inode is in the map before it is written. So an inode that nobody holds can be
    // trusted only while no call is running.
    try {
      const Offset inode = call.fs.pool.offset_of(ino);
      Pin held = call.try_pin(inode, PinSource::kPin);
      if (held || !is_allocated_inode(call.fs.pool, inode))
        return give_if_named(call, std::move(held));
    } catch (...) {
      return call.fail();
    }
  }
  return find_by_number_with_clients_halted(volume.coffers(), ino);
}

}  // namespace

// A gate may be replaced while it is being crossed. Its name still leads somewhere then, and the
// kernel would remember ENOENT, so the lookup starts again.
Result<Stat> Volume::lookup(Ino directory, std::string_view name) {
  for (std::uint64_t failed_gate = 0;;) {
    // Above a coffer's root is what is above its gate.
    const Offset above = name == ".." ? gate_above(*table_, directory) : Offset{};
    Result<Stat> found =
        look_up_when_open(*this, above != 0 ? table_->pool.ino_of(above) : directory, name);
    // The gate may be in a tree that is being adopted.
    const CofferId outer = table_->extents.owner(extent_of(above));
    if (above != 0 && (table_->closed.is_in(outer) || above != gate_above(*table_, directory))) {
      if (found) forget(found->ino);
      table_->closed.await_coffer(outer);
      continue;
    }
    if (!found || !found->is_mount_point) return found;
    const std::uint64_t generation = found->generation;
    found = resolve_gate(*table_, found->ino).and_then([&](const Gate& gate) {
      return root_behind(*this, gate);
    });
    if (found || (found.error() != ENOENT && found.error() != ESTALE)) return found;
    if (std::exchange(failed_gate, generation) == generation) return refuse(ENOENT);
  }
}

Result<> Volume::read_directory(Ino directory, std::uint64_t position,
                                absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                bool keep_times) {
  const Pool& pool = table_->pool;
  const auto emit_across_gates = [&](const DirectoryEntry& entry) {
    if (entry.type != S_IFDIR || !table_->has_gates()) return emit(entry);
    DirectoryEntry shown = entry;
    if (entry.name == "..") {
      // A gate's moves are durable at once, so the parent coffer need not be entered.
      const Offset gate = gate_above(*table_, directory);
      if (gate != 0 && !pool.medium().is_lost(gate, kInodeBytes))
        shown.ino = pool.ino_of(pool.medium().load(parent_link_of(gate)) & kValueMask);
    } else if (const auto child = table_->coffer_behind(pool.offset_of(entry.ino))) {
      shown.ino = pool.ino_of(root_inode_at(*child));
    }
    return emit(shown);
  };
  return Engine::read_directory(directory, position, emit_across_gates, keep_times);
}

Result<Stat> Volume::lookup_number(Ino ino) {
  for (ClosedSubtree& closed = table_->closed;;) {
    const CofferId id = coffer_of(ino);
    closed.await_coffer(id);
    const std::uint64_t openings = closed.openings();
    Result<Stat> found = find_by_number_in(*this, ino);
    if (!found && coffer_of(ino) != id) continue;  // Its coffer has been dissolved.
    if (!found || (!closed.is_in(id) && closed.openings() == openings)) return found;
    forget(ino);
  }
}

Result<CofferId> CofferAdmin::find_coffer(Ino directory, std::string_view name) {
  if (name == ".") {
    const CofferId id = table_.coffer_of(directory);
    if (table_.pool.offset_of(directory) != root_inode_at(id)) return refuse(EINVAL);
    return id;
  }
  const Stat found = PMFUSE_TRY(volume_.Engine::lookup(directory, name));
  if (found.is_mount_point) return PMFUSE_TRY(resolve_gate(table_, found.ino)).coffer;
  volume_.forget(found.ino);
  return refuse(EINVAL);
}

}  // namespace pmfuse

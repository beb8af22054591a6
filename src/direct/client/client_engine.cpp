#include "direct/client/client_engine.h"

#include <bit>

#include "volume/lost_data.h"

namespace pmfuse {
namespace {

// The directory may be changing, but whether it is a gate, and to what, never does.
std::optional<CofferId> coffer_behind(const Pool& pool, Offset directory) {
  if (directory == 0 || pool.medium().is_lost(directory, kInodeBytes)) return std::nullopt;
  const Offset twin = twin_at(directory, twin_of(pool.medium().load(directory)) % 2);
  std::array<std::uint64_t, sizeof(PmAttributes) / 8> words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = pool.medium().load(twin + 8 * i);
  const auto attributes = std::bit_cast<PmAttributes>(words);
  if ((attributes.flags & PmAttributes::kMountPoint) == 0) return std::nullopt;
  return attributes.device;
}

}  // namespace

ClientEngine::ClientEngine(Membership joined, const MountOptions& options)
    : options_(options),
      shared_(fs_, std::move(joined), options.separate_heads),
      // A sync file system has no backlog, so the persister never uses the slot that it is given.
      fs_(member().pool, {.epoch = kNoEpoch, .mode = CofferMode::kDirect},
          {options_, extensions_, member().mount.header().directory_changes, *this}, shared_.space,
          shared_.slots.front()) {
  SharedHeader& header = member().block.header();
  fs_.is_shared = true;
  fs_.health.share(header.is_stopped);
  fs_.marks.share(header.is_marking, member().block.marks());
  Result<Call> call = shared_.begin_call();
  if (!call) throw CallAborted{};
  call->hold_root();
}

Result<> ClientEngine::read_directory(Ino directory, std::uint64_t position,
                                      absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                      bool keep_times) {
  const Pool& pool = fs_.pool;
  const auto emit_across_gates = [&](const DirectoryEntry& entry) {
    if (entry.type != S_IFDIR || !member().mount.header().has_gates) return emit(entry);
    DirectoryEntry shown = entry;
    if (const std::optional<CofferId> coffer = coffer_behind(pool, pool.offset_of(entry.ino)))
      shown.ino = pool.ino_of(root_inode_at(*coffer));
    return emit(shown);
  };
  return Engine::read_directory(directory, position, emit_across_gates, keep_times);
}

int ClientEngine::report_lost_data(Call& call, const LostData& lost) {
  // The daemon should meet the page too, since it keeps the log and frees most pages.
  try {
    const Pin inode = call.try_pin(lost.inode, PinSource::kPin);
    if (inode && (inode->type == S_IFREG || inode->type == S_IFLNK)) return kUseTheMount;
  } catch (const Damage&) {
    return Host::report_lost_data(call, lost);
  } catch (const CallAborted&) {
    return ENOTCONN;
  }
  return log_path_of_lost_data(call, lost, [] { return std::string("..."); });
}

}  // namespace pmfuse

#include "engine/clients.h"

#include <cstring>

#include "base/bits.h"
#include "base/log.h"
#include "engine/cleaning.h"
#include "engine/coffers.h"
#include "share/map_allocator.h"

namespace pmfuse {
namespace {

class DaemonSteward final : public Steward {
 public:
  explicit DaemonSteward(Coffer& coffer) : coffer_(coffer), table_(*coffer.coffers.extents) {}

  std::optional<std::uint32_t> grant_extent() override {
    const std::scoped_lock lock(mutex_);
    const std::optional<std::uint32_t> extent = table_.take(coffer_.id);
    if (!extent) return std::nullopt;
    if (!table_.claim(coffer_.id, {&*extent, 1})) throw Damage(kMediumFailed);
    list_extent(coffer_.sharing->block, *extent);
    return extent;
  }
  std::uint64_t grant_generations() override {
    return coffer_.coffers.generations->take_aligned(kGenerationsPerGrant);
  }
  bool make_room() override { return pmfuse::make_room(coffer_.coffers, &coffer_); }
  ExtentTable::Balance balance() override { return table_.balance_of(coffer_.id); }
  bool is_alive() const override { return true; }

 private:
  Coffer& coffer_;
  ExtentTable& table_;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Sharing> start_sharing(Coffer& coffer) {
  Result<SharedBlock> block = SharedBlock::create(coffer.pool.superblock().size_bytes);
  if (!block) {
    log(LogLevel::kWarning, "coffer {} takes no direct clients, for want of shared memory: {}",
        coffer.id, std::strerror(block.error()));
    return nullptr;
  }
  for (const std::uint32_t extent : coffer.coffers.extents->extents_of(coffer.id))
    list_extent(*block, extent);
  hint_everywhere(*block);
  return std::make_unique<Sharing>(coffer.pool, *std::move(block), 0,
                                   std::make_unique<DaemonSteward>(coffer));
}

std::unique_ptr<Engine> join_coffer(std::unique_ptr<Sharing> sharing, const MountOptions& options) {
  return std::make_unique<Engine>(std::make_unique<Coffers>(std::move(sharing), options));
}

std::unique_ptr<Engine> join_in_process(Engine& engine, const Client& client) {
  Coffer& coffer = client.coffer();
  return join_coffer(std::make_unique<Sharing>(coffer.pool, coffer.sharing->block.alias(),
                                               client.number(), coffer.sharing->steward),
                     engine.coffers().options);
}

Result<std::unique_ptr<Client>> Client::admit(Engine& engine, CofferId id) {
  const Visit visit = PMFUSE_TRY(engine.coffers().look_in(id));
  Coffer& coffer = *visit;
  if (!coffer.sharing) return refuse(EINVAL);
  const std::scoped_lock lock(coffer.cleaning.lock);
  const unsigned number = std::countr_one(coffer.clients.numbers.load() | 1);
  if (number >= kClientsMax) return refuse(EUSERS);
  coffer.clients.numbers |= 1ULL << number;
  return std::unique_ptr<Client>(new Client(coffer, number));
}

Client::~Client() {
  if (!is_taken_back_) return;
  SlackAlarm& alarm = coffer_.coffers.extents->slack_alarm;
  // The coffer may be deleted from here on.
  if ((coffer_.clients.numbers &= ~(1ULL << number_)) == 0) alarm.ring();
}

int Client::block_file() const { return coffer_.sharing->block.file(); }

Steward& Client::steward() const { return *coffer_.sharing->steward; }

void Client::take_back() {
  if (std::exchange(is_taken_back_, true)) return;
  const Sharing& sharing = *coffer_.sharing;
  const std::uint32_t seats = sharing.seats_of(number_);
  // Its locks keep everyone from what it was changing until that is whole, and durable.
  if (seats != 0) {
    try {
      Medium& medium = coffer_.pool.medium();
      // There, an overwrite leaves no note.
      if (medium.is_paged()) medium.flush(FlushSite::kDeadClient, 0, medium.size_bytes());
      recover_intents(coffer_.pool, coffer_.id, false, seats);
    } catch (const Damage& damage) {
      coffer_.health.report(damage);
    }
  }
  bool has_orphans = false;
  sharing.block.for_each_entry([&](Offset /*inode*/, InodeEntry& entry) {
    entry.break_locks(seats);
    entry.break_pin(number_);
    has_orphans |= entry.is_stray_orphan();
  });
  if (has_orphans) coffer_.clients.left_orphans = true;
  if (seats == 0) return;
  coffer_.clients.left_leaks = true;
  hint_everywhere(sharing.block);  // It may have taken a hint, or not yet have left one.
  for_each_bit(seats, [&](unsigned seat) { sharing.vacate(seat); });
}

bool Engine::is_shared(Ino ino) const {
  const Cell* const cell = coffers_->cell_of(coffer_of(ino));
  return cell != nullptr && cell->is_shared;
}

Result<> Engine::count_cached_open(Ino ino, int change) {
  return coffers_->run(ino, Operation::kGetAttributes, [&](Coffer& coffer) -> Result<> {
    if (!coffer.sharing) return {};
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    const std::scoped_lock lock(*node);  // So that no client's I/O is under way.
    coffer.sharing->entry(node->offset).cached_opens += change;
    return {};
  });
}

Result<Stat> Engine::lookup_for_client(Ino ino, std::uint64_t secret) {
  return coffers_->run(ino, Operation::kLookup, [&](Coffer& coffer) -> Result<Stat> {
    if (!coffer.sharing || coffer.sharing->block.header().secret != secret) return refuse(ESTALE);
    Pin node = coffer.try_pin(coffer.offset_of(ino), Evidence::kPin);
    if (!node) return refuse(ESTALE);
    return coffer.keep(node);
  });
}

}  // namespace pmfuse

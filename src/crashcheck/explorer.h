// The heart of the checker. It runs a workload once, rewinds the medium, and plays the trace into
// the cache model, stopping on the way to cut the power or to kill the process. A direct client is
// also killed on its own, which takes another run of the workload each time, since the daemon lives
// on.
//
// Either of those leaves a pool on which another session can run, and that one is explored in the
// same way. The only difference between them is whether the caches are still dirty.
//
// Every choice is seeded by the state in which it is made, and never by what ran before. So a case
// replays on its own, and a state that two workloads share is explored once.
#pragma once

#include "crashcheck/ledger.h"
#include "crashcheck/oracle/contract.h"
#include "crashcheck/rig.h"
#include "crashcheck/session.h"

namespace pmfuse::crashcheck {

// For one thread.
class Explorer {
 public:
  Explorer(Ledger& ledger, std::uint64_t seed, Site dropped)
      : ledger_(ledger), seed_(seed), dropped_(dropped) {}

  Outcome<> explore(const Workload& workload);

 private:
  // How a session comes by its pool.
  struct Inheritance {
    CacheModel caches;
    const Contract& contract;  // Holds until the mount returns.
    unsigned crashes;          // So far.
    std::uint64_t seed;
    bool is_cut_only_at_end = false;
  };

  SessionOptions options_after(unsigned crashes) const;
  Outcome<> live(Inheritance inheritance, Daemon daemon = {});
  Outcome<> kill_client_everywhere(const Session& session);
  Outcome<> kill_client(const Session& session, std::size_t event, Dice& dice);
  Outcome<> crash_everywhere(const Session& session, Inheritance& inheritance);
  Outcome<> cut_power(const CacheModel& caches, const Contract& contract, unsigned crashes);
  Outcome<> check_image(const Contract& contract, unsigned crashes);
  Outcome<> kill(const CacheModel& caches, const Contract& contract, unsigned crashes);

  std::uint64_t key_of(const CacheModel& caches, const Contract& contract) const;
  bool is_new(std::uint64_t key) { return explored_.insert(key).second; }
  RewindableMedium& medium() const { return rig_->medium(); }

  Ledger& ledger_;
  const std::uint64_t seed_;
  const Site dropped_;
  std::map<std::pair<std::uint64_t, bool>, Rig> rigs_;
  absl::flat_hash_set<std::uint64_t> explored_;
  // For the workload in progress.
  const Workload* workload_ = nullptr;
  Rig* rig_ = nullptr;
};

}  // namespace pmfuse::crashcheck

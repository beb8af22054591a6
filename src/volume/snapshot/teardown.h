// Takes apart a tree that has durably lost its name, from the bottom up, as `rm -r` would. So it
// needs no space, files that are in use live on until they are closed, and a crash leaks only what
// reclaim finds. Only this thread changes the tree, so a name stays where it was found.
//
// The coffer is left after every few names, so that it can be frozen. The caller holds
// CofferTable::creation_mutex, which keeps it from being remounted or deleted meanwhile.
#pragma once

#include <functional>

#include "volume/coffer_table.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {

class Teardown {
 public:
  Teardown(CofferTable& table, CofferId id, bool is_snapshot, NameListener on_removal = {});
  // What is left of the tree waits for the next mount. The caller is in no call.
  ~Teardown();
  Teardown(const Teardown&) = delete;
  Teardown& operator=(const Teardown&) = delete;

  // Cannot fail. The top still has its link count, which must agree with its subdirectories.
  void begin(Call& call, Pin top);
  // The space has come back on return. `gives_up` is asked between calls.
  Result<> finish(const std::function<bool()>& gives_up);
  bool has_work() const { return !path_.empty(); }

 private:
  struct Level {
    Offset directory;  // With a reference, which outlasts the call.
    std::string name;
    std::uint64_t next_key = 0;
  };

  Result<> advance(Call& call);
  void descend(Pin directory, std::string name);
  void step(Call& call);
  static Pin pin_level(Call& call, const Level& level);
  void check_belongs(Call& call, CachedInode& inode) const;
  void remove(Call& call, const Level& level, std::string_view name, Pin child) const;

  CofferTable& table_;
  const CofferId id_;
  const bool is_snapshot_;
  const NameListener on_removal_;
  std::uint64_t serial_ = 0;
  std::vector<Level> path_;
};

// Runs `work` if there is a call, and turns what it throws into an error.
Result<> in_call(Result<Call> call, absl::FunctionRef<Result<>(Call&)> work);

}  // namespace pmfuse

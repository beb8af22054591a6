// The records that are pending in every coffer, and which action queued each. With them a script
// can step each persister by hand.
#pragma once

#include "crashcheck/oracle/history.h"
#include "engine/engine.h"
#include "persist/record.h"

namespace pmfuse::crashcheck {

class Records {
 public:
  struct Pending {
    Ino coffer = kRootIno;  // Its root.
    Ticket ticket;          // Null if there is no such record.
    Moment moment = 0;
  };

  explicit Records(Engine& engine) : engine_(engine) {}

  // Call these two after each action. The records of a deleted coffer are simply forgotten.
  std::vector<Pending> take_durable();
  void add_new(Moment now);

  Pending oldest() const { return pending_.empty() ? Pending() : pending_.front(); }
  Pending last_of(Moment moment) const;
  // With all that it needs.
  Outcome<> persist(const Pending& record);

 private:
  Engine& engine_;
  std::vector<Pending> pending_;
};

}  // namespace pmfuse::crashcheck

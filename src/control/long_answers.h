// The daemon's store of answers that are too long for one ControlMessage, until they are fetched.
#pragma once

#include <sys/types.h>

#include <list>
#include <mutex>
#include <string>

#include "base/result.h"

namespace pmfuse {

class Handover;

class LongAnswers {
 public:
  // Returns an answer that fits as it is, and otherwise keeps it and returns kAnswerIsLong.
  Outcome<std::string> shorten(uid_t caller, Outcome<std::string> answer);
  // The answer is dropped once its end has been asked for.
  Outcome<std::string> page(uid_t caller, std::uint64_t ticket, std::uint64_t offset);

  void carry(Handover& handover);

 private:
  struct Kept {
    uid_t caller;
    std::uint64_t ticket;  // Random, since two processes of one user may differ in their rights.
    std::string text;
  };

  std::mutex mutex_;
  std::list<Kept> kept_;  // The oldest first.
};

}  // namespace pmfuse

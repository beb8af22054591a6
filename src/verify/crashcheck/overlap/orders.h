// The oracle for calls that overlap. Their results are right if the model gives the same results
// for some order of the calls, in which a call that ended before another began comes first. That is
// Herlihy and Wing's linearizability (1990), and the search is Wing and Gong's (1993).
//
// The model also follows which inodes the daemon holds and has leased. So there is no such order if
// a client has changed an inode that was the kernel's.
#pragma once

#include <deque>

#include "verify/crashcheck/oracle/contract.h"

namespace pmfuse::crashcheck {

struct LoggedCall {
  enum Kind : std::uint8_t { kAction, kGrantLease, kEndLease };
  static constexpr std::size_t kNever = SIZE_MAX;

  std::string who;
  bool is_clients = false;
  Kind kind = kAction;
  Action action{};  // `read` stands for stat. A lease is on the handle in its path.
  CallFacts facts{};

  std::size_t begin = 0;  // These two order the calls, and mean nothing else.
  std::size_t end = kNever;
  std::size_t durable_at = kNever;  // The call must survive a power cut from this event on.

  int error = 0;
  bool was_killed = false;  // It then has no result, and ends once the daemon has recovered.
  FileId found = 0;         // By `open`.
  File seen;                // By `read`: the mode, the link count and the size.
};
using CallLog = std::deque<LoggedCall>;

std::string describe(const CallLog& log);

class Orders {
 public:
  // Finds the orders that explain every result, and the tree at the end. Fails if there is none.
  static Outcome<Orders> find(const Tree& start, const CallLog& log, const Tree& end);

  // Whether the contract allows `seen`, under any of the orders, after a power cut before `event`.
  Outcome<> judge(const Tree& seen, std::size_t event) const;

 private:
  std::vector<History> histories_;
};

}  // namespace pmfuse::crashcheck

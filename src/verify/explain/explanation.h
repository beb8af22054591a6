// What running a script yields: plain values, ready to be printed (text.cpp) or drawn (page.cpp).
// Every string is valid UTF-8 and safe for a terminal, whatever names the script had.
#pragma once

#include <array>
#include <compare>
#include <string>
#include <vector>

#include "media/medium.h"

namespace pmfuse::explain {

// One tree that a mount could show after a power cut.
struct CrashState {
  std::string tree;
  std::uint64_t leaked_bytes = 0;  // The most that any image of the tree leaked.
  std::string fault;               // Empty if the contract allows the tree.
  std::string cause;               // For a fault: the lost lines that bring the fault about.

  bool is_broken() const { return !fault.empty(); }
  bool is_like(const CrashState& other) const { return tree == other.tree && fault == other.fault; }
  bool operator==(const CrashState&) const = default;
};

struct PowerCut {
  std::vector<CrashState> states;  // Oldest tree first, and then the faults.
  std::uint64_t images = 0;
  bool tried_all = false;
};

// One tree that the contract allows, under some schedule of the persister.
struct AllowedTree {
  std::string tree;
  std::string condition;  // Such as "if step 4 survives".
};

struct Allowed {
  std::vector<AllowedTree> trees;  // First the one in which no pending step has survived.
  // If not, there is a tree for each pending step, with no more than that step needs.
  bool is_complete = true;
};

// How far each cache line has come, a letter for each.
enum LineState : char { kUntouched = '.', kDirty = 'd', kFlushed = 'f', kDurable = 'p' };

// An object as one view shows it.
struct Box {
  struct Row {
    Offset offset;
    std::uint64_t bytes;  // Zero for what is in DRAM.
    std::string lines;    // LineStates.
    std::string field;
    std::string value;
    int points_to = -1;  // An Object::id.
    // What a mount would store here, as it replays a committed intent. Empty if nothing new.
    std::string replayed_value;
    int replayed_points_to = -1;

    auto operator<=>(const Row&) const = default;
  };

  int object;
  std::string kind;
  std::string title;
  Offset offset;
  std::string standing;  // "reachable", "leaked" or "unreachable".
  std::vector<Row> rows;
  std::string replayed_standing;  // Empty unless the replay of an intent changes the standing.

  auto operator<=>(const Box&) const = default;
};

enum class EventKind { kCall, kStore, kRecord, kFlush, kFence, kReturn };

constexpr std::string_view name_of(EventKind kind) {
  constexpr std::array kNames = {"call", "store", "record", "flush", "fence", "return"};
  return kNames.at(static_cast<std::size_t>(kind));
}

struct Event {
  EventKind kind;
  std::string subject;
  std::vector<std::string> details;
  Offset offset = 0;
  std::uint64_t bytes = 0;
  bool is_commit_point = false;
  bool is_dropped = false;

  // The state afterwards.
  std::vector<int> pending;          // Record numbers.
  std::vector<int> committed;        // Those of `pending` that have passed their commit point.
  std::size_t cut = 0;               // In Explanation::cuts.
  std::vector<std::size_t> latest;   // In Explanation::boxes.
  std::vector<std::size_t> durable;  // Likewise.
};

struct ScriptStep {
  std::size_t line;
  std::string text;
  std::vector<Event> events;  // From a kCall to a kReturn.
  Allowed allowed;            // Once the step has returned.
};

struct Explanation {
  std::string commit_mode;
  std::uint64_t persisted_records = 0;
  std::uint64_t records_with_intent = 0;
  std::string dropped;  // The name of a site, if any.
  std::vector<ScriptStep> steps;
  std::vector<PowerCut> cuts;
  std::vector<Box> boxes;

  bool breaks_contract() const;
};

}  // namespace pmfuse::explain

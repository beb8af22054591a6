// The least that a FUSE server must remember for the kernel to treat it like a real one: which
// names exist, and how large the files are. The caller serialises all use.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace pmfuse::bench {

struct Node {
  struct Entry {
    const std::string* name = nullptr;  // Null in a free slot.
    Node* node = nullptr;
  };

  Node* find(const std::string& name) const {
    const auto found = slot_of.find(name);
    return found == slot_of.end() ? nullptr : slots[found->second].node;
  }

  // The name must be new. It takes over one reference to the node.
  void insert(std::string name, Node* node) {
    std::size_t slot = slots.size();
    if (free_slots.empty()) {
      slots.emplace_back();
    } else {
      slot = free_slots.back();
      free_slots.pop_back();
    }
    slots[slot] = {&slot_of.emplace(std::move(name), slot).first->first, node};
  }

  // Hands back the name's reference, or null if there is no such name.
  Node* take(const std::string& name) {
    const auto found = slot_of.find(name);
    if (found == slot_of.end()) return nullptr;
    Node* node = std::exchange(slots[found->second], {}).node;
    free_slots.push_back(found->second);
    slot_of.erase(found);
    return node;
  }

  mode_t mode;
  uid_t uid;
  gid_t gid;
  std::uint64_t size_bytes = 0;
  std::uint64_t references = 1;  // One for its name, and the kernel's lookup count.
  bool has_name = true;
  std::uint64_t arena_offset = 0;

  // An entry never moves, so its slot serves as its position in a listing.
  std::vector<Entry> slots;
  std::vector<std::size_t> free_slots;
  std::unordered_map<std::string, std::size_t> slot_of;
};

inline void release(Node* node, std::uint64_t references = 1) {
  if ((node->references -= references) == 0) delete node;
}

}  // namespace pmfuse::bench

// What a process passes to the program that replaces it by exec: values, in a file in memory, and
// descriptors.
//
// A class whose state must survive has a method carry(Handover&), which names its members. The same
// method writes them in the old program and reads them in the new, so the two cannot disagree. It
// runs during a pause (pause.h), and so needs no lock.
#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/atomic.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/deque.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/unordered_map.hpp>
#include <cereal/types/unordered_set.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/vector.hpp>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/distinct.h"

namespace pmfuse {

// Everything here throws if it fails.
class Handover {
 public:
  // Rises with each change to what any carry() names. See docs/contributing.md.
  static constexpr std::uint32_t kVersion = 1;

  // One to write.
  Handover() { out_.emplace(bytes_); }
  // One to read, from the number that seal() gave. What the old program left open stays open for
  // as long as this lives, so that a further exec can read it all again.
  explicit Handover(int file);

  bool is_reading() const { return in_.has_value(); }

  template <class... Values>
  void operator()(Values&... values) {
    if (in_) (*in_)(values...);
    if (out_) (*out_)(values...);
  }
  // For a value that is no member. The reader's argument is ignored.
  template <class Value>
  Value pass(Value value) {
    (*this)(value);
    return value;
  }
  // The reader gets the same open file, under a number of its own. -1 stands for none.
  Descriptor pass_descriptor(int descriptor);
  void descriptor(Descriptor& own);

  // Calls `carry` with each key that the writer's table has.
  template <class Table, class Carry>
  void for_keys(const Table& table, const Carry& carry) {
    std::vector<typename Table::key_type> keys;
    keys.reserve(table.size());
    for (const auto& entry : table) keys.push_back(entry.first);
    for (const auto& key : pass(std::move(keys))) carry(key);
  }
  // Gives a sequence the writer's length, and calls `carry` with each element.
  template <class Sequence, class Carry>
  void for_elements(Sequence& sequence, const Carry& carry) {
    sequence.resize(pass<std::uint64_t>(sequence.size()));
    for (auto& element : sequence) carry(element);
  }

  // A reader that is out of step fails here.
  void end_section(const std::string& name);

  // Stores what has been written, and returns the number of a descriptor that survives exec.
  int seal();

 private:
  std::stringstream bytes_;
  std::optional<cereal::BinaryOutputArchive> out_;
  std::optional<cereal::BinaryInputArchive> in_;
  std::vector<Descriptor> kept_open_;  // Across the exec.
};

template <class Archive, class Tag>
void save(Archive& archive, const Distinct<Tag>& number) {
  archive(static_cast<std::uint64_t>(number));
}

template <class Archive, class Tag>
void load(Archive& archive, Distinct<Tag>& number) {
  std::uint64_t plain = 0;
  archive(plain);
  number = plain;
}

}  // namespace pmfuse

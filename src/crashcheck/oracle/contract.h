// The judge: does the contract allow this tree after a power cut at this moment?
//
// It does if some cut of the history, no lower than what was promised, explains every file in the
// tree. There is no need to try them all. Start from the promised cut; while a file does not match
// its version, no cut with that version can do, so raise it by one, with all that this implies.
// That ends at the lowest cut that explains the tree, or shows that there is none.
#pragma once

#include "crashcheck/oracle/history.h"

namespace pmfuse::crashcheck {

inline tl::unexpected<Problem> violation(std::string message) {
  return problem(EUCLEAN, std::move(message));
}

class Contract {
 public:
  // `history` must outlive the contract.
  Contract(const History& history, Moment moment);

  // Fails with an explanation.
  Outcome<> judge(const Tree& seen) const;

  // A file that is made after the crash must have a higher id than this, and than any that is left.
  FileId last_id() const { return last_id_; }
  // Equal for contracts that allow the same trees because they come from the same operations.
  std::uint64_t digest() const { return digest_; }

 private:
  // A file in the tree, and its versions up to the moment.
  struct Case {
    FileId id;
    const File* seen;
    History::FileIndex index;
    std::span<const History::Version> versions;
  };

  const std::optional<Change::Data>& data_step(const Case& file, std::size_t version) const;
  bool has_shape(const Case& file, std::size_t version) const;
  std::optional<std::uint64_t> wrong_byte(const Case& file, std::size_t version) const;
  bool is_overwritten(const Case& file, std::size_t version, std::uint64_t offset) const;
  bool has_known_times(const Case& file) const;
  std::string explain(const Case& file, const Tree& seen, std::size_t lowest) const;

  const History* history_;
  History::Cut promised_;
  History::Cut issued_;
  FileId last_id_;
  std::uint64_t digest_;
};

}  // namespace pmfuse::crashcheck

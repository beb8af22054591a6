// What each operation does to a tree when nothing crashes, and which files it touches. This is a
// second, naive file system, written from POSIX: it shares no code with the engine.
#pragma once

#include <vector>

#include "crashcheck/oracle/action.h"
#include "crashcheck/oracle/tree.h"

namespace pmfuse::crashcheck {

struct Change {
  // The operation may survive in part, as point 6 allows.
  struct Data {
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t least_new_size;  // If it has made the file any longer.
  };

  std::vector<FileId> touched;
  std::optional<Data> data;
  std::vector<FileId> renamed_directories;
  bool moves_directory = false;  // To another parent.
  int error = 0;  // If not zero, the bounds of a coffer forbid it: it must fail so, and do nothing.
};

// What only the running file system can tell.
struct Facts {
  std::uint64_t serial;  // For data_of().
  FileId new_file;
  std::optional<std::uint64_t> bytes_done;  // If the pool filled up on the way.
};

// What `coffer` or `set-coffer` asks for.
Settings settings_in(const Action& action);

class Model {
 public:
  explicit Model(Tree tree) : tree_(std::move(tree)) {}

  // Returns nothing, and changes nothing, if the operation must be refused.
  std::optional<Change> apply(const Action& action, const Facts& facts);

  // Files that have lost their last name stay in it.
  const Tree& tree() const { return tree_; }
  const std::map<std::string, FileId>& handles() const { return handles_; }
  std::optional<FileId> find(const std::string& path) const;
  void report(FileId id, const Reported& reported) { file(id).reported = reported; }

 private:
  // A name in a directory, and the file that has it, if any.
  struct Place {
    FileId directory;
    std::string name;
    std::optional<FileId> file;
  };

  File& file(FileId id) { return tree_.files.at(id); }
  bool is_directory(FileId id) const;
  std::optional<Place> place_of(std::string_view path) const;
  File& add_file(FileId id, FileId directory, std::uint32_t mode);
  void add_name(const Place& place, FileId id);
  void remove_name(const Place& place);

  std::optional<Change> make(const Action& action, const Facts& facts);
  std::optional<Change> link(const Action& action);
  std::optional<Change> remove(const Action& action);
  bool may_rename(const Action& action, const Place& from, const Place& to) const;
  std::optional<Change> rename(const Action& action, const Facts& facts);
  std::optional<Change> use_handle(const Action& action, const Facts& facts);
  std::optional<Change> set_attribute(const Action& action, const Facts& facts);
  std::optional<Change> write(const Action& action, const Facts& facts);
  std::optional<Change> allocate(const Action& action, const Facts& facts);
  // In coffers.cpp.
  std::optional<Change> make_coffer(const Action& action, const Facts& facts);
  std::optional<Change> set_coffer(const Action& action);
  std::optional<Change> delete_coffer(const Action& action);

  Tree tree_;
  std::map<std::string, FileId> handles_;
  std::vector<FileId> linkable_;  // Made by `tmpfile`, and not yet named.
};

}  // namespace pmfuse::crashcheck

// A file system as plain maps and strings: what the engine must agree with.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace pmfuse::model {

struct File;
using FileRef = std::shared_ptr<File>;

struct File {
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t names = 0;
  std::string bytes;
  std::map<std::string, std::string> xattrs;
  std::map<std::string, FileRef> entries;
  std::uint64_t ino = 0;  // As the engine gave it.

  bool is_directory() const;
  std::uint32_t link_count() const;
  bool contains(const File& other) const;  // Itself included.
};

// Each returns an errno, or 0.
int add(File& directory, const std::string& name, const FileRef& file);
int remove(File& directory, const std::string& name, bool is_rmdir);
int rename(File& from, const std::string& from_name, File& to, const std::string& to_name,
           unsigned flags);

void write(File& file, std::uint64_t offset, const std::string& data);
void allocate(File& file, int mode, std::uint64_t offset, std::uint64_t bytes);

}  // namespace pmfuse::model

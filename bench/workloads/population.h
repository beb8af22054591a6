// Files of mixed sizes and lifetimes, which age a file system by replacing one another.
//
// Each kind keeps its share of the bytes. The short-lived kinds hold few of the bytes and take most
// of the writes, and their names say so. Every run makes the same choices.
#pragma once

#include <array>

#include "workloads/fixtures.h"

namespace pmfuse::bench {

class Population {
 public:
  enum Kind { kLogs, kDocuments, kPictures, kImages, kKindCount };

  // Fills about `bytes` of the file system, counting each file's pages and its metadata.
  Population(FileSystem& fs, std::uint64_t bytes);

  // Replaces files until that many bytes have been written.
  void churn(std::uint64_t bytes);
  // Deletes files of that kind at random, until at least `bytes` are free or none is left.
  void thin_out(Kind kind, std::uint64_t bytes = UINT64_MAX);
  // Adds files until each kind has its share.
  void replenish();

  std::uint64_t bytes_of(Kind kind) const { return kinds_[kind].bytes; }
  std::uint64_t data_bytes() const;  // In whole pages.

 private:
  struct File {
    std::uint64_t number;
    std::uint64_t size_bytes;
  };
  struct Files {
    std::vector<File> files;
    std::uint64_t bytes = 0;
    std::uint64_t share_bytes = 0;
  };

  Kind draw_kind(bool by_writes);
  std::uint64_t draw_size(Kind kind);
  void add(Kind kind, std::uint64_t size_bytes);

  FileSystem& fs_;
  Random random_{7};
  Buffer buffer_;
  std::array<Files, kKindCount> kinds_;
  std::uint64_t next_number_ = 0;
};

}  // namespace pmfuse::bench

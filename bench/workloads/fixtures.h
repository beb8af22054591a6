// The names, directories, files and buffers that workloads set up before the clock starts.
#pragma once

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "workloads/trial.h"

namespace pmfuse::bench {

using Names = std::vector<std::string>;

// Memory that is aligned, faulted in, and not zero.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes);
  std::span<std::byte> bytes() const { return {memory_.get(), size_bytes_}; }

 private:
  std::unique_ptr<std::byte, decltype(&std::free)> memory_;
  std::size_t size_bytes_;
};

// A generator for each thread (SplitMix64), seeded so that every system sees the same choices.
class alignas(kLineBytes) Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t below(std::uint64_t limit) {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (bits ^ (bits >> 31)) % limit;
  }

 private:
  std::uint64_t state_;
};

// Whether the threads each have their own, or all have handles on the same one.
enum class Sharing { kPrivate, kShared };

// A thread's share of Sizes::files, and of Sizes::data_bytes in blocks. Both are at least 1.
std::uint64_t files_each(const Trial& trial);
std::uint64_t blocks_each(const Trial& trial, std::uint64_t block_bytes);

Names make_names(std::string_view prefix, std::uint64_t count);

// These return one for each thread.
std::vector<Names> make_thread_names(const Trial& trial, std::string_view prefix = "file");
std::vector<Buffer> make_buffers(const Trial& trial, std::size_t bytes);
std::vector<Random> make_randoms(const Trial& trial);
std::vector<Opened> make_directories(Trial& trial, Sharing sharing);
std::vector<Opened> make_files(Trial& trial, Sharing sharing, std::uint64_t size_bytes);

void create_empty(FileSystem& fs, Handle directory, const std::string& name);
// Creates each thread's names in its directory.
void populate(Trial& trial, const std::vector<Opened>& directories,
              const std::vector<Names>& names);
// Fails unless it fills the buffer.
void read_exactly(FileSystem& fs, Handle file, std::uint64_t offset, const Buffer& buffer);

}  // namespace pmfuse::bench

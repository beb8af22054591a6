// Like fsx, but on three files that share pages with each other. Each step is checked against a
// model, so a write that reaches another copy shows too.
#pragma once

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "base/descriptor.h"

namespace pmfuse {

class RandomClones {
 public:
  // FICLONERANGE needs the preload library.
  RandomClones(std::string directory, unsigned seed, bool has_ficlone)
      : directory_(std::move(directory)), random_(seed), has_ficlone_(has_ficlone) {
    for (std::size_t i = 0; i < files_.size(); ++i) reopen(i);
  }

  void run(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE(step);
      change(below(files_.size()));
      // Not always, since reading fills the kernel's cache.
      if (below(4) != 0 && step != steps - 1) continue;
      for (const File& file : files_) {
        std::string seen(2 * kBytesMax, '?');
        seen.resize(std::max<ssize_t>(0, pread(file.fd.get(), seen.data(), seen.size(), 0)));
        EXPECT_TRUE(seen == file.model) << "file " << &file - files_.data();
      }
    }
  }

 private:
  static constexpr std::size_t kBlock = 4096;
  static constexpr std::size_t kBytesMax = 80 * kBlock;

  struct File {
    Descriptor fd;
    std::string model;

    void put(std::size_t at, const std::string& data) {
      if (data.empty()) return;
      model.resize(std::max(model.size(), at + data.size()));
      model.replace(at, data.size(), data);
    }
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  // Mostly whole pages, since only those can be shared.
  std::size_t place_below(std::size_t limit) {
    const std::size_t place = below(limit);
    return below(4) == 0 ? place : place / kBlock * kBlock;
  }
  void reopen(std::size_t index) {
    files_[index].fd = Descriptor();
    const std::string path = directory_ + "/random" + std::to_string(index);
    files_[index].fd = Descriptor(open(path.c_str(), O_RDWR | O_CREAT, 0644));
  }

  void change(std::size_t index) {
    File& file = files_[index];
    const int fd = file.fd.get();
    const std::size_t at = place_below(kBytesMax);
    const std::string data(1 + below(6 * kBlock), static_cast<char>(1 + below(255)));
    const std::size_t within =
        std::min(data.size(), file.model.size() - std::min(file.model.size(), at));
    const auto offset = static_cast<off_t>(at);
    switch (below(12)) {
      case 0 ... 2:
        EXPECT_EQ(pwrite(fd, data.data(), data.size(), offset), std::ssize(data));
        return file.put(at, data);
      case 3 ... 4:
        return store(file, at, data.substr(0, within));
      case 5:
        EXPECT_EQ(ftruncate(fd, offset), 0);
        return file.model.resize(at);
      case 6:
        EXPECT_EQ(
            fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, std::ssize(data)), 0);
        return file.put(at, std::string(within, '\0'));
      case 7:
        EXPECT_EQ(fallocate(fd, FALLOC_FL_KEEP_SIZE, offset, std::ssize(data)), 0);
        return reopen(index);
      default:
        return copy(files_[below(files_.size())], file, at);
    }
  }

  static void store(File& file, std::size_t at, const std::string& data) {
    if (data.empty()) return;
    const std::size_t bytes = file.model.size();
    void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd.get(), 0);
    ASSERT_NE(start, MAP_FAILED) << std::strerror(errno);
    data.copy(static_cast<char*>(start) + at, data.size());
    file.put(at, data);
    munmap(start, bytes);
  }

  void copy(const File& from, File& to, std::size_t at) {
    const std::size_t begin = place_below(from.model.size() + 1);
    const std::string data = from.model.substr(begin, place_below(kBytesMax - at + 1));
    if (data.empty() || (&from == &to && std::max(begin, at) - std::min(begin, at) < data.size()))
      return;
    if (has_ficlone_ && (begin | at | data.size()) % kBlock == 0) {
      const file_clone_range range{from.fd.get(), begin, data.size(), at};
      ASSERT_EQ(ioctl(to.fd.get(), FICLONERANGE, &range), 0) << std::strerror(errno);
      return to.put(at, data);
    }
    auto in = static_cast<off_t>(begin);
    auto out = static_cast<off_t>(at);
    for (ssize_t left = std::ssize(data), done = 0; left != 0; left -= done) {
      done = copy_file_range(from.fd.get(), &in, to.fd.get(), &out, left, 0);
      ASSERT_GT(done, 0) << std::strerror(errno);
    }
    to.put(at, data);
  }

  const std::string directory_;
  std::mt19937 random_;
  const bool has_ficlone_;
  std::array<File, 3> files_;
};

}  // namespace pmfuse

// Servers in the style of Filebench, with the sizes that the SoupFS evaluation gives them.
//
// Each thread repeats its server's loop until the time limit. As in Filebench, each open, close,
// whole-file read or write, append, fsync, delete and stat counts as one operation, and a thread
// has a file to itself while it uses it.

#include <algorithm>
#include <atomic>
#include <numbers>

#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kAppendBytesMean = 16 * kKiB;
constexpr std::uint64_t kFlat = UINT64_MAX;

struct Shape {
  std::uint64_t file_bytes_mean;
  std::uint64_t io_bytes;
  std::uint64_t files_percent = 100;  // Of Sizes::files.
  std::uint64_t present_percent = 80;
  std::uint64_t directory_width = kFlat;
};

// A fixed set of names, of which some exist at any moment.
class FileSet {
 public:
  enum class State { kAbsent, kPresent, kBusy };
  struct File {
    std::atomic<State> state{State::kAbsent};
    Handle directory{};
    std::string name;
    std::uint64_t size_bytes = 0;
  };

  FileSet(Trial& trial, const Shape& shape)
      : fs_(trial.fs),
        shape_(shape),
        // With ten files for each thread, a search for a present or an absent one always ends.
        files_(std::max<std::uint64_t>(trial.sizes.files * shape.files_percent / 100,
                                       10ULL * trial.sizes.threads)),
        randoms_(make_randoms(trial)),
        buffers_(make_buffers(trial, std::max(shape.io_bytes, 2 * kAppendBytesMean))) {
    const Names names = make_names("f", files_.size());
    for (std::size_t i = 0; i < files_.size(); ++i) {
      if (i % shape.directory_width == 0) {
        fs_.mkdir(trial.directory, names[i]);
        directories_.emplace_back(fs_, fs_.open_directory(trial.directory, names[i]));
      }
      files_[i].directory = directories_.back();
      files_[i].name = names[i];
    }
    const std::uint64_t present = files_.size() * shape.present_percent / 100;
    trial.prepare(present / trial.sizes.threads, [&](unsigned thread, std::uint64_t /*i*/) {
      Use(*this, thread, State::kAbsent).create().write_whole();
    });
  }

  // One thread's hold on a random file in the given state. Its end closes the file.
  class Use {
   public:
    Use(FileSet& set, unsigned thread, State state = State::kPresent)
        : set_(set),
          fs_(set.fs_),
          random_(set.randoms_[thread]),
          buffer_(set.buffers_[thread].bytes()),
          file_(set.claim(random_, state)),
          state_(state) {}
    ~Use() {
      handle_.reset();
      file_.state.store(state_, std::memory_order_release);
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    Use& create() {
      handle_.emplace(fs_, fs_.create(file_.directory, file_.name));
      file_.size_bytes = 0;
      state_ = State::kPresent;
      return *this;
    }
    Use& open() {
      handle_.emplace(fs_, fs_.open(file_.directory, file_.name));
      return *this;
    }
    Use& write_whole() {
      for (std::uint64_t left = draw_file_bytes(); left != 0;)
        left -= extend(std::min(left, set_.shape_.io_bytes));
      return *this;
    }
    Use& append() {
      extend(1 + random_.below(2 * kAppendBytesMean));
      return *this;
    }
    Use& read_whole() {
      const std::span<std::byte> piece = buffer_.first(set_.shape_.io_bytes);
      std::uint64_t at = 0;
      while (const std::size_t bytes = fs_.read(*handle_, at, piece)) at += bytes;
      check_size(at);
      return *this;
    }
    void fsync() { fs_.fsync(*handle_); }
    void stat() { check_size(fs_.stat(file_.directory, file_.name)); }
    void remove() {
      fs_.unlink(file_.directory, file_.name);
      state_ = State::kAbsent;
    }

   private:
    std::uint64_t extend(std::uint64_t bytes) {
      fs_.write(*handle_, file_.size_bytes, buffer_.first(bytes));
      file_.size_bytes += bytes;
      return bytes;
    }
    void check_size(std::uint64_t bytes) const {
      if (bytes != file_.size_bytes) throw Failure(file_.name + " has the wrong size");
    }
    // A gamma distribution of shape 1.5: an exponential plus half the square of a normal.
    std::uint64_t draw_file_bytes() {
      const auto uniform = [&] {
        return static_cast<double>(1 + random_.below(1 << 30)) * 0x1p-30;
      };
      const double exponential = -std::log(uniform());
      const double cosine = std::cos(2 * std::numbers::pi * uniform());
      const double gamma = exponential - std::log(uniform()) * cosine * cosine;
      return 1 + static_cast<std::uint64_t>(gamma / 1.5 *
                                            static_cast<double>(set_.shape_.file_bytes_mean));
    }

    FileSet& set_;
    FileSystem& fs_;
    Random& random_;
    std::span<std::byte> buffer_;
    File& file_;
    State state_;
    std::optional<Opened> handle_;
  };

 private:
  File& claim(Random& random, State wanted) {
    for (std::size_t i = random.below(files_.size());; i = (i + 1) % files_.size()) {
      State expected = wanted;
      if (files_[i].state.load(std::memory_order_relaxed) == wanted &&
          files_[i].state.compare_exchange_strong(expected, State::kBusy)) {
        return files_[i];
      }
    }
  }

  FileSystem& fs_;
  Shape shape_;
  std::vector<Opened> directories_;
  std::vector<File> files_;
  std::vector<Random> randoms_;
  std::vector<Buffer> buffers_;
};

using Use = FileSet::Use;
constexpr auto kAbsent = FileSet::State::kAbsent;

Phase loop_of(std::uint64_t operations) {
  return {.operation = "mixed",
          .steps = kEndless,
          .stops_at_time_limit = true,
          .operations_per_step = operations};
}

template <std::uint64_t kFileBytesMean, std::uint64_t kIoBytes = 1024 * kKiB,
          std::uint64_t kFilesPercent = 100>
void fileserver(Trial& trial) {
  FileSet set(trial, {kFileBytesMean, kIoBytes, kFilesPercent, 80, 20});
  trial.measure(loop_of(11), [&](unsigned thread, std::uint64_t /*i*/) {
    Use(set, thread, kAbsent).create().write_whole();
    Use(set, thread).open().append();
    Use(set, thread).open().read_whole();
    Use(set, thread).remove();
    Use(set, thread).stat();
  });
}

void webserver(Trial& trial) {
  FileSet set(trial, {16 * kKiB, 16 * kKiB, 100, 100, 20});
  const auto logs = make_files(trial, Sharing::kShared, 0);
  const Buffer record(kAppendBytesMean);
  // The log wraps, so that a fast file system does not fill its pool.
  const std::uint64_t log_records = blocks_each(trial, kAppendBytesMean) * trial.sizes.threads;
  std::atomic<std::uint64_t> logged{0};
  trial.measure(loop_of(31), [&](unsigned thread, std::uint64_t /*i*/) {
    for (int page = 0; page < 10; ++page) Use(set, thread).open().read_whole();
    trial.fs.write(logs[thread], logged++ % log_records * kAppendBytesMean, record.bytes());
  });
}

void webproxy(Trial& trial) {
  FileSet set(trial, {16 * kKiB, 16 * kKiB});
  trial.measure(loop_of(19), [&](unsigned thread, std::uint64_t /*i*/) {
    Use(set, thread).remove();
    Use(set, thread, kAbsent).create().append();
    for (int page = 0; page < 5; ++page) Use(set, thread).open().read_whole();
  });
}

void varmail(Trial& trial) {
  FileSet set(trial, {16 * kKiB, 1024 * kKiB, 50});
  trial.measure(loop_of(13), [&](unsigned thread, std::uint64_t /*i*/) {
    Use(set, thread).remove();
    Use(set, thread, kAbsent).create().append().fsync();
    Use(set, thread).open().read_whole().append().fsync();
    Use(set, thread).open().read_whole();
  });
}

constexpr Workload kFilebenchWorkloads[] = {
    {"fileserver", "Write, append to, read, delete and stat files of 128 KiB",
     fileserver<128 * kKiB>},
    {"fileserver-1k", "The same with files of 1 KiB", fileserver<kKiB>},
    {"webserver", "Read ten files of 16 KiB, and append to a log", webserver},
    {"webproxy", "Replace a file of 16 KiB and read five, in one directory", webproxy},
    {"varmail", "Deliver, read and delete mail, with fsync, in one directory", varmail},
};

// The sizes are those of Wang et al.'s study of access granularity. They had 10,000 files.
constexpr Workload kGranularityWorkloads[] = {
    {"fileserver-10m", "Fileserver with a hundredth of the files, of 10 MiB, in pieces of 16 KiB",
     fileserver<10 * kKiB * kKiB, 16 * kKiB, 1>},
};

}  // namespace

std::span<const Workload> filebench_workloads() { return kFilebenchWorkloads; }
std::span<const Workload> granularity_workloads() { return kGranularityWorkloads; }

}  // namespace pmfuse::bench

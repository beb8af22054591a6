// pmfuse-leveldb: the eight loads of LevelDB's db_bench that Treasury was evaluated with, for the
// suite `leveldb` of bench/run. Distributions ship the library without that program.
//
// It knows nothing of pmfuse. As in db_bench, LevelDB has its default options, keys have 16 bytes,
// and values have 100 that compress to half. Every read is checked against what was written.
#include <leveldb/c.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace pmfuse::bench {
namespace {

constexpr std::size_t kKeyBytes = 16;
constexpr std::size_t kValueBytes = 100;
constexpr std::size_t kValueCount = 10'000;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// An empty database, which also remembers in DRAM which keys it should have.
class Database {
 public:
  Database(const std::string& path, std::uint64_t key_count, bool sync) : has_key_(key_count) {
    leveldb_options_set_create_if_missing(options_.get(), 1);
    leveldb_writeoptions_set_sync(writing_.get(), sync ? 1 : 0);
    leveldb_destroy_db(options_.get(), path.c_str(), &error_);
    check();
    db_.reset(leveldb_open(options_.get(), path.c_str(), &error_));
    check();
  }

  void put(std::uint64_t number, std::string_view value) {
    leveldb_put(db_.get(), writing_.get(), key(number), kKeyBytes, value.data(), value.size(),
                &error_);
    check();
    has_key_[number] = true;
  }

  void remove(std::uint64_t number) {
    leveldb_delete(db_.get(), writing_.get(), key(number), kKeyBytes, &error_);
    check();
    has_key_[number] = false;
  }

  void get(std::uint64_t number) {
    std::size_t bytes = 0;
    leveldb_free(leveldb_get(db_.get(), reading_.get(), key(number), kKeyBytes, &bytes, &error_));
    check();
    if (bytes != (has_key_[number] ? kValueBytes : 0))
      throw std::runtime_error(fmt::format("key {} is not as it was written", number));
  }

  // Returns the number of keys.
  std::uint64_t scan() {
    const Owned<leveldb_iterator_t> owner(leveldb_create_iterator(db_.get(), reading_.get()),
                                          leveldb_iter_destroy);
    leveldb_iterator_t* const at = owner.get();
    std::uint64_t count = 0;
    for (leveldb_iter_seek_to_first(at); leveldb_iter_valid(at) != 0; leveldb_iter_next(at))
      ++count;
    leveldb_iter_get_error(at, &error_);
    check();
    return count;
  }

  void expect_keys(std::uint64_t found) const {
    const auto written = std::count(has_key_.begin(), has_key_.end(), true);
    if (std::cmp_not_equal(found, written))
      throw std::runtime_error(fmt::format("a scan found {} keys of {}", found, written));
  }

 private:
  const char* key(std::uint64_t number) {
    fmt::format_to_n(key_, kKeyBytes, "{:016}", number);
    return key_;
  }

  void check() const {
    if (error_ != nullptr) throw std::runtime_error(error_);
  }

  Owned<leveldb_options_t> options_{leveldb_options_create(), leveldb_options_destroy};
  Owned<leveldb_readoptions_t> reading_{leveldb_readoptions_create(), leveldb_readoptions_destroy};
  Owned<leveldb_writeoptions_t> writing_{leveldb_writeoptions_create(),
                                         leveldb_writeoptions_destroy};
  Owned<leveldb_t> db_{nullptr, leveldb_close};
  std::vector<bool> has_key_;
  char key_[kKeyBytes] = {};
  char* error_ = nullptr;
};

// `load` returns how many operations it did. Prints a line of JSON like those of pmfuse-bench.
template <class Load>
std::uint64_t measure(std::string_view name, const Load& load) {
  const auto start = std::chrono::steady_clock::now();
  const std::uint64_t operations = load();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print(R"({{"workload":"leveldb","operation":"{}","threads":1,"operations":{},"bytes":0,)"
             R"("call_seconds":{},"drain_seconds":0}})"
             "\n",
             name, operations, elapsed.count());
  return operations;
}

template <class Step>
void measure_steps(std::string_view name, std::uint64_t count, const Step& step) {
  measure(name, [&] {
    for (std::uint64_t i = 0; i < count; ++i) step(i);
    return count;
  });
}

void run_loads(const std::string& path, std::uint64_t count) {
  std::mt19937_64 random(count);  // Every system sees the same choices.
  std::vector<std::string> values(kValueCount);
  for (std::string& value : values) {
    while (value.size() < kValueBytes / 2) value += static_cast<char>(' ' + random() % 95);
    value += value;
  }
  const auto put_at_random = [&](Database& db, std::string_view name, std::uint64_t puts) {
    measure_steps(name, puts,
                  [&](std::uint64_t i) { db.put(random() % count, values[i % kValueCount]); });
  };
  {
    Database db(path, count, /*sync=*/false);
    measure_steps("fillseq", count, [&](std::uint64_t i) { db.put(i, values[i % kValueCount]); });
  }
  {
    Database db(path, count, /*sync=*/true);
    put_at_random(db, "fillsync", (count + 999) / 1000);
  }
  Database db(path, count, /*sync=*/false);
  put_at_random(db, "fillrandom", count);
  put_at_random(db, "overwrite", count);
  db.expect_keys(measure("readseq", [&] { return db.scan(); }));
  measure_steps("readrandom", count, [&](std::uint64_t) { db.get(random() % count); });
  const std::uint64_t hot_count = (count + 99) / 100;
  measure_steps("readhot", count, [&](std::uint64_t) { db.get(random() % hot_count); });
  measure_steps("deleterandom", count, [&](std::uint64_t) { db.remove(random() % count); });
  db.expect_keys(db.scan());
}

}  // namespace
}  // namespace pmfuse::bench

int main(int argc, char** argv) try {
  constexpr long kKeysMax = 1L << 32;
  const long count = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (count <= 0 || count > kKeysMax) {
    fmt::print(stderr, "Usage: pmfuse-leveldb DIRECTORY KEYS\n");
    return 2;
  }
  pmfuse::bench::run_loads(std::string(argv[1]) + "/pmfuse-leveldb", count);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "pmfuse-leveldb: {}\n", error.what());
  return 1;
}

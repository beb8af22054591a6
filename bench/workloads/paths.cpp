// What Staged Lookup should speed up, and what it must not slow down. The tests follow those of Zou
// and Yin. All threads use the same tree.

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

// Makes the directories of `path`, which must be new, and the file at its end.
void make_path(FileSystem& fs, Handle directory, std::string_view path) {
  const std::string name(take_component(path));
  if (path.empty()) return create_empty(fs, directory, name);
  fs.mkdir(directory, name);
  make_path(fs, Opened(fs, fs.open_directory(directory, name)), path);
}

void measure_rounds(Trial& trial, const std::string& operation, Trial::Step step) {
  trial.prepare(files_each(trial), step);  // Fills caches, and chooses pivots.
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round)
    trial.measure({operation, files_each(trial)}, step);
}

// The trial's own directory is the first of the eight levels.
constexpr char kDeepPath[] = "second/third/fourth/fifth/sixth/seventh/file";

void stat_deep(Trial& trial) {
  const std::string path = kDeepPath;
  make_path(trial.fs, trial.directory, path);
  measure_rounds(trial, "stat-deep",
                 [&](unsigned, std::uint64_t) { trial.fs.stat(trial.directory, path); });
}

void open_deep(Trial& trial) {
  const std::string path = kDeepPath;
  make_path(trial.fs, trial.directory, path);
  measure_rounds(trial, "open-deep", [&](unsigned, std::uint64_t) {
    trial.fs.close(trial.fs.open_path(trial.directory, path));
  });
}

// No two paths share a directory below the trial's, so none of those is ever hot.
void stat_random(Trial& trial) {
  Names paths = make_names("tree", trial.sizes.files);
  for (std::string& path : paths) make_path(trial.fs, trial.directory, path += "/a/b/file");
  auto randoms = make_randoms(trial);
  measure_rounds(trial, "stat-random", [&](unsigned thread, std::uint64_t) {
    trial.fs.stat(trial.directory, paths[randoms[thread].below(paths.size())]);
  });
}

// Each pivot is voided as soon as it has been built.
void rename_hot(Trial& trial) {
  struct alignas(kLineBytes) Tree {
    Names names;
    Names files;
  };
  std::vector<Tree> trees(trial.sizes.threads);
  for (unsigned thread = 0; thread < trial.sizes.threads; ++thread) {
    Tree& tree = trees[thread];
    tree.names = make_names(fmt::format("tree{}", thread), 2);
    for (const std::string& name : tree.names) tree.files.push_back(name + "/a/b/file");
    make_path(trial.fs, trial.directory, tree.files[0]);
  }
  measure_rounds(trial, "rename-hot", [&](unsigned thread, std::uint64_t) {
    Tree& tree = trees[thread];
    trial.fs.stat(trial.directory, tree.files[0]);
    trial.fs.rename(trial.directory, tree.names[0], trial.directory, tree.names[1]);
    std::swap(tree.names[0], tree.names[1]);
    std::swap(tree.files[0], tree.files[1]);
  });
}

// Makes `levels` levels of directories with a file in each of the last, and notes every path.
void make_wide_tree(FileSystem& fs, Handle directory, const std::string& prefix, const Names& names,
                    unsigned levels, Names& paths) {
  if (levels == 0) {
    create_empty(fs, directory, "file");
    paths.push_back(prefix + "file");
    return;
  }
  for (const std::string& name : names) {
    fs.mkdir(directory, name);
    paths.push_back(prefix + name);
    make_wide_tree(fs, Opened(fs, fs.open_directory(directory, name)), prefix + name + "/", names,
                   levels - 1, paths);
  }
}

// A cache of paths must forget all that it has below the directory. Only the first chmod would pay
// for that, so the whole tree is looked at again before each one.
void chmod_tree(Trial& trial) {
  constexpr unsigned kLevels = 4;
  const long width = std::lround(std::pow(static_cast<double>(trial.sizes.files), 1.0 / kLevels));
  const Names names = make_names("d", std::max(width, 1L));
  Names paths;
  make_wide_tree(trial.fs, trial.directory, "", names, kLevels, paths);
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    std::string changed;
    for (unsigned depth = 1; depth <= kLevels; ++depth) {
      changed += (depth == 1 ? "" : "/") + names.back();  // The branch that was looked at last.
      for (const std::string& path : paths) trial.fs.stat(trial.directory, path);
      trial.measure({fmt::format("chmod-depth-{}", depth), 1}, [&](unsigned, std::uint64_t) {
        trial.fs.chmod(trial.directory, changed, round % 2 == 0 ? 0700 : 0755);
      });
    }
  }
}

constexpr Workload kPathWorkloads[] = {
    {"stat-deep", "Stat one file, eight levels deep", stat_deep},
    {"open-deep", "Open and close that file", open_deep},
    {"stat-random", "Stat files at random, each in a tree of its own", stat_random},
    {"rename-hot", "Stat a file, and rename a directory above it", rename_hot},
    {"chmod", "Stat a whole tree, and then chmod a directory at each of four depths", chmod_tree},
};

}  // namespace

std::span<const Workload> path_workloads() { return kPathWorkloads; }

}  // namespace pmfuse::bench

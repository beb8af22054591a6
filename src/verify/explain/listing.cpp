#include "verify/explain/listing.h"

#include <sys/stat.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "verify/explain/wording.h"

namespace pmfuse::explain {
namespace {

// crashcheck::data_of() counts from 1 to kPeriod, over and over. Each step starts at another phase
// of the count.
constexpr int kPeriod = 127;
constexpr int kZeros = 0;
constexpr int kJunk = -1;

}  // namespace

void Lister::learn(std::size_t step, const crashcheck::Tree& latest) {
  if (step != 0)
    step_by_phase_[crashcheck::data_of(serial_of(step), 0, 1)[0] - 1] = static_cast<int>(step);
  for (const auto& [id, file] : latest.files) whole_contents_.insert(sources_of(file));
  step_by_listing_[list(latest)] = step;
}

std::string Lister::list(const crashcheck::Tree& tree, const Described& described) const {
  std::vector<std::string> items;
  const auto add = [&](const std::string& name, const crashcheck::File& file,
                       const std::string& facts) {
    if (name.empty() && facts.empty()) return;
    items.push_back(short_name(name) + (S_ISDIR(file.mode) ? "/" : "") + facts);
  };
  crashcheck::File root = tree.files.at(tree.root);
  if ((root.mode & ALLPERMS) == 0755) root.mode = S_IFDIR | crashcheck::kDirectoryMode;
  add("", root, describe(root));
  for (const auto& [path, id] : tree.paths()) {
    const crashcheck::File& file = tree.files.at(id);
    add(path.substr(1), file, described.contains(id) ? described.at(id) : describe(file));
  }
  return items.empty() ? "no files" : fmt::format("{}", fmt::join(items, ", "));
}

std::size_t Lister::step_of(const std::string& listing) const {
  const auto found = step_by_listing_.find(listing);
  return found == step_by_listing_.end() ? SIZE_MAX : found->second;
}

Lister::Sources Lister::sources_of(const crashcheck::File& file) const {
  std::array<std::uint64_t, kPeriod> by_phase{};
  Sources sources;
  std::uint64_t zeros = file.size_bytes;
  const auto skip_zeros = [&](std::uint64_t at) {
    return at < file.size_bytes ? file.content.mismatch({}, at, file.size_bytes) : file.size_bytes;
  };
  for (std::uint64_t at = skip_zeros(0); at < file.size_bytes; at = skip_zeros(at)) {
    for (const char c : file.content.read(at, std::min(kPageBytes, file.size_bytes - at))) {
      const int byte = static_cast<std::uint8_t>(c);
      if (byte > kPeriod) {
        ++sources[kJunk];
      } else if (byte != 0) {
        ++by_phase[(byte - 1 + kPeriod - at % kPeriod) % kPeriod];
      }
      zeros -= byte != 0 ? 1 : 0;
      ++at;
    }
  }
  if (zeros != 0) sources[kZeros] = zeros;
  for (int phase = 0; phase < kPeriod; ++phase) {
    if (by_phase[phase] == 0) continue;
    const auto step = step_by_phase_.find(phase);
    sources[step == step_by_phase_.end() ? kJunk : step->second] += by_phase[phase];
  }
  return sources;
}

std::string Lister::describe(const crashcheck::File& file, std::optional<SizeRange> sizes) const {
  std::vector<std::string> facts;
  if (S_ISLNK(file.mode)) facts.emplace_back("symlink");
  if (S_ISCHR(file.mode)) facts.emplace_back("device");
  if (const Sources sources = sources_of(file); !sources.empty()) {
    std::vector<std::string> origins;
    for (const auto& [source, bytes] : sources) {
      if (source > 0) origins.push_back(fmt::format("step {}", source));
    }
    std::string size = counted(sizes ? sizes->most : file.size_bytes, "byte");
    if (sizes && sizes->least != sizes->most) size = fmt::format("{} to {}", sizes->least, size);
    if (!origins.empty()) size += fmt::format(" from {}", fmt::join(origins, " and "));
    facts.push_back(size);
    const std::string share = sources.size() == 1 ? "all " : "some ";
    if (sources.contains(kZeros)) facts.push_back(share + "zeros");
    if (sources.contains(kJunk)) {
      facts.push_back(share + "junk");
    } else if (!whole_contents_.contains(sources)) {
      facts.emplace_back("torn");
    }
  }
  const std::uint32_t usual =
      S_ISREG(file.mode) || S_ISCHR(file.mode) ? crashcheck::kFileMode : crashcheck::kDirectoryMode;
  if ((file.mode & ALLPERMS) != usual)
    facts.push_back(fmt::format("mode {:03o}", file.mode & ALLPERMS));
  if (file.uid != 0) facts.push_back(fmt::format("owner {}", file.uid));
  if (!S_ISDIR(file.mode) && file.link_count != 1)
    facts.push_back(counted(file.link_count, "link"));
  for (const auto& [name, value] : file.xattrs)
    facts.push_back(fmt::format("{} of {}", short_name(name), counted(value.size(), "byte")));
  return facts.empty() ? "" : fmt::format(" ({})", fmt::join(facts, ", "));
}

}  // namespace pmfuse::explain

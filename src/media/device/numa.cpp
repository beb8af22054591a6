// Reads the CPUs of each NUMA node, and the distances between the nodes.

#include "media/device/numa.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "media/device/system_files.h"

namespace pmfuse {
namespace {

using CpusByNode = std::map<unsigned, std::set<unsigned>>;

unsigned leading_number(std::string_view text) {
  unsigned number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Reads a list such as "0-3,8".
std::set<unsigned> read_ranges(const std::string& path) {
  std::set<unsigned> numbers;
  for (const std::string& range : split(read_text(path), ',')) {
    const unsigned last = leading_number(range.substr(range.find('-') + 1));
    for (unsigned number = leading_number(range); number <= last; ++number) numbers.insert(number);
  }
  return numbers;
}

std::string node_file(const std::string& root, unsigned node, const char* name) {
  return fmt::format("{}/sys/devices/system/node/node{}/{}", root, node, name);
}

std::set<unsigned> nearest_cpus(unsigned node, const CpusByNode& machine, const std::string& root) {
  const auto own = machine.find(node);
  if (own == machine.end()) return {};
  if (!own->second.empty()) return own->second;
  // The file has a distance for each node that is online, in order, whatever their numbers.
  const std::vector<std::string> distances =
      split(read_text(node_file(root, node, "distance")), ' ');
  if (distances.size() != machine.size()) return {};
  std::map<unsigned, std::set<unsigned>> by_distance;
  auto distance = distances.begin();
  for (const auto& [other, cpus] : machine) {
    if (!cpus.empty()) by_distance[leading_number(*distance)].insert(cpus.begin(), cpus.end());
    ++distance;
  }
  return by_distance.empty() ? std::set<unsigned>() : by_distance.begin()->second;
}

}  // namespace

std::set<unsigned> online_numa_nodes(const std::string& root) {
  return read_ranges(root + "/sys/devices/system/node/online");
}

std::vector<CpuList> cpus_near(const std::set<unsigned>& nodes, const CpuList& allowed,
                               const std::string& root) {
  // The kernel leaves offline CPUs out of a node's list.
  CpusByNode machine;
  for (const unsigned node : online_numa_nodes(root))
    machine[node] = read_ranges(node_file(root, node, "cpulist"));
  if (std::ranges::count_if(machine, [](const auto& node) { return !node.second.empty(); }) < 2)
    return {};

  std::vector<CpuList> lists;
  for (const unsigned node : nodes) {
    CpuList list;
    std::ranges::set_intersection(nearest_cpus(node, machine, root), allowed,
                                  std::back_inserter(list));
    if (!list.empty() && std::ranges::find(lists, list) == lists.end())
      lists.push_back(std::move(list));
  }
  return lists;
}

}  // namespace pmfuse

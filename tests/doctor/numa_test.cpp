// Which CPUs and queues the persisters get, on machines that exist only as directories.

#include "media/device/numa.h"

#include <numeric>
#include <vector>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/affinity.h"
#include "doctor/fake_machine.h"

namespace pmfuse {
namespace {

class Numa : public testing::Test, protected FakeMachine {
 protected:
  using Lists = std::vector<CpuList>;
  using Numbers = std::vector<unsigned>;

  void set_online(const char* nodes) const { put("/sys/devices/system/node/online", nodes); }
  void add_node(unsigned node, const char* cpus, const char* distances = "") const {
    put(fmt::format("/sys/devices/system/node/node{}/cpulist", node), cpus);
    put(fmt::format("/sys/devices/system/node/node{}/distance", node), distances);
  }
  void add_two_nodes() const {
    set_online("0-1");
    add_node(0, "0-3");
    add_node(1, "4-7");
  }
  Lists near(const std::set<unsigned>& nodes, const CpuList& allowed = below(2048)) const {
    return cpus_near(nodes, allowed, root());
  }

  static Numbers below(unsigned end) {
    Numbers numbers(end);
    std::iota(numbers.begin(), numbers.end(), 0U);
    return numbers;
  }
  // For each of the machine's `cpus`. There are as many queues as CPUs.
  static Numbers queues(const Lists& lists, unsigned persisters, Numbers cpus = below(8)) {
    const QueueMap map(cpus.size(), persisters, lists);
    for (unsigned& number : cpus) number = map.queue_of(number);
    return cpus;
  }
  static Numbers served_by(const Lists& lists, unsigned persisters, Numbers cpus = below(8)) {
    cpus = queues(lists, persisters, cpus);
    for (unsigned& number : cpus) number %= persisters;
    return cpus;
  }
};

TEST_F(Numa, NothingChangesWhileAllCpusAreOnOneNode) {
  EXPECT_EQ(near({0}), Lists());  // A kernel without NUMA.
  set_online("0");
  add_node(0, "0-7");
  EXPECT_EQ(near({0}), Lists());
  set_online("0-1");
  add_node(1, "", "20 10");
  EXPECT_EQ(near({0, 1}), Lists());

  for (const unsigned persisters : {0U, 1U, 3U}) EXPECT_EQ(queues({}, persisters), below(8));
  EXPECT_EQ(QueueMap(8, 3, {}).queue_of(13), 5);
}

TEST_F(Numa, EachPersisterServesTheCpusOfItsNode) {
  add_two_nodes();
  const Lists lists = near(online_numa_nodes(root()));
  ASSERT_EQ(lists, (Lists{{0, 1, 2, 3}, {4, 5, 6, 7}}));
  EXPECT_EQ(served_by(lists, 2), (Numbers{0, 0, 0, 0, 1, 1, 1, 1}));
  EXPECT_THAT(queues(lists, 2), testing::UnorderedElementsAreArray(below(8)));
  // More persisters than nodes.
  EXPECT_EQ(served_by(lists, 3), (Numbers{0, 2, 0, 2, 1, 1, 1, 1}));
  EXPECT_EQ(served_by(lists, 4), (Numbers{0, 2, 0, 2, 1, 3, 1, 3}));
  EXPECT_THAT(cpus_of_worker(lists, 3), testing::ElementsAre(4, 5, 6, 7));
}

TEST_F(Numa, TheCpusOfANodeWithNoPersisterAreSpread) {
  set_online("0-2");
  add_node(0, "0-3");
  add_node(1, "4-5");
  add_node(2, "6-7");
  EXPECT_EQ(near({1}), (Lists{{4, 5}}));
  EXPECT_EQ(served_by(near({1, 2}), 2), (Numbers{0, 1, 0, 1, 0, 0, 1, 1}));
  EXPECT_THAT(queues(near({1, 2}), 2), testing::UnorderedElementsAreArray(below(8)));
  // Fewer persisters than the pool has nodes.
  EXPECT_EQ(served_by(near({0, 1, 2}), 2), (Numbers{0, 0, 0, 0, 1, 1, 1, 1}));
  EXPECT_THAT(queues(near({0, 1, 2}), 1), testing::UnorderedElementsAreArray(below(8)));
}

TEST_F(Numa, ANodeOfMemoryAloneTakesTheNearestCpus) {
  set_online("0,2,8-10");
  add_node(0, "0-1");
  add_node(2, "2-3");
  add_node(8, "", "28 17 10 12 28");
  add_node(9, "", "17 28 12 10 28");
  add_node(10, "", "20 20 28 28 10");
  EXPECT_EQ(near({8}), (Lists{{2, 3}}));
  EXPECT_EQ(near({9}), (Lists{{0, 1}}));
  EXPECT_EQ(near({10}), (Lists{{0, 1, 2, 3}}));
  EXPECT_EQ(near({0, 2, 8, 9}), (Lists{{0, 1}, {2, 3}}));
}

TEST_F(Numa, ANodeThatSysfsDoesNotDescribeHasNoCpus) {
  add_two_nodes();
  EXPECT_EQ(near({}), Lists());
  EXPECT_EQ(near({5}), Lists());
  set_online("0-2");
  add_node(2, "", "20");
  EXPECT_EQ(near({2}), Lists());
}

TEST_F(Numa, CpuNumbersMayHaveGaps) {
  set_online("0-1");
  add_node(0, "0,2,1100");
  add_node(1, "1,6-7");
  const Lists lists = near({0, 1});
  ASSERT_EQ(lists, (Lists{{0, 2, 1100}, {1, 6, 7}}));
  EXPECT_EQ(queues(lists, 2, {0, 2, 1100, 1, 6, 7}), (Numbers{0, 2, 4, 1, 3, 5}));
  // One that comes online later.
  EXPECT_LT(QueueMap(6, 2, lists).queue_of(1500), 6);
}

TEST_F(Numa, OnlyTheAllowedCpusAreChosen) {
  add_two_nodes();
  EXPECT_EQ(near({0, 1}, {3, 4, 6}), (Lists{{3}, {4, 6}}));
  EXPECT_EQ(near({0, 1}, {5, 6}), (Lists{{5, 6}}));
  EXPECT_EQ(near({0}, {5, 6}), Lists());
}

}  // namespace
}  // namespace pmfuse

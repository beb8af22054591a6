// The doctor's list of the pools on a machine's persistent memory.

#include <gmock/gmock.h>

#include "doctor/fake_machine.h"
#include "format/provision.h"
#include "tools/doctor/doctor.h"

namespace pmfuse {
namespace {

class PoolList : public testing::Test, protected FakeMachine {
 protected:
  void make(const std::string& path, const std::string& label) const {
    std::filesystem::create_directories(parent_of(at(path)));
    ASSERT_TRUE(make_pool(at(path), {.size_bytes = 4 * kMib, .format = {.label = label}}));
  }
  std::vector<std::string> listed() {
    std::vector<std::string> texts;
    for (const Observation& found : diagnose(environment(), "").findings) {
      if (found.subject == "Pools") texts.push_back(found.text);
    }
    return texts;
  }
};

TEST_F(PoolList, HasThoseOnDevicesAndOnTheirFileSystems) {
  put("/proc/self/mountinfo",
      "30 1 259:1 / /pmem rw - ext4 /dev/pmem1 rw,dax=always\n"
      "31 1 8:1 / /disk rw - ext4 /dev/sda1 rw\n"
      "32 1 0:50 / /srv rw - fuse.pmfuse /./dev/dax0.0 rw,user_id=0");
  make("/dev/dax0.0", "fast\x1b");
  make("/pmem/a", "twin");
  make("/pmem/pools/b", "twin");
  make("/disk/pool", "elsewhere");
  put("/dev/dax1.0", "something else");

  using testing::MatchesRegex;
  EXPECT_THAT(
      listed(),
      testing::ElementsAre(
          MatchesRegex(R"(/dev/dax0.0: 4 MiB, UUID=.{36}, LABEL=fast\\x1b, mounted on /srv)"),
          MatchesRegex("/pmem/a: .*LABEL=twin; another pool has its label.*"),
          MatchesRegex("/pmem/pools/b: .*LABEL=twin; another pool has its label.*")));
}

TEST_F(PoolList, SaysWhichHaveSpaceToTake) {
  make("/dev/shm/exact", "exact");
  make("/dev/shm/roomy", "roomy");
  std::filesystem::resize_file(at("/dev/shm/roomy"), 10 * kMib);
  EXPECT_THAT(listed(),
              testing::ElementsAre(testing::EndsWith("LABEL=exact"),
                                   testing::EndsWith("roomy; 'pmfusectl grow' can add 6 MiB")));
}

}  // namespace
}  // namespace pmfuse

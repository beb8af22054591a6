// What a client maps, and what keeps it from harming that or anything else.
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "direct/direct_pool.h"
#include "format/objects.h"

namespace pmfuse {
namespace {

class Protection : public MountTest {
 protected:
  struct Mapped {
    std::uintptr_t address;
    std::uint64_t bytes;
    std::uint64_t offset;
  };

  // This process's mappings of the files whose names contain `name`.
  static std::vector<Mapped> mappings_of(const std::string& name) {
    std::vector<Mapped> found;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(name) == std::string::npos) continue;
      Mapped mapped{};
      char dash = 0;
      std::string permissions;
      std::istringstream(line) >> std::hex >> mapped.address >> dash >> mapped.bytes >>
          permissions >> mapped.offset;
      mapped.bytes -= mapped.address;
      found.push_back(mapped);
    }
    return found;
  }

  static Ino ino_at(const std::string& path) {
    struct stat status {};
    EXPECT_EQ(stat(path.c_str(), &status), 0);
    return status.st_ino;
  }

  // Where a client has the start of the pool, mapped or not.
  static std::uint64_t* word_at(const DirectPool& mount, std::uint64_t offset) {
    const Mapped first = mappings_of(mount.pool().path()).at(0);
    return reinterpret_cast<std::uint64_t*>(first.address - first.offset + offset);
  }
};

TEST_F(Protection, AClientMapsItsCofferAndNothingElse) {
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  for (const char* name : {"a", "b", "c"}) {
    ASSERT_TRUE(put_file(*client, name, std::string(3 << 20, 'x')));
    write_file(mount / name, std::string(3 << 20, 'y'));
  }
  const CofferId coffer = extent_of(client->root() * kInodeBytes);
  const Attachment::Call inside(*client);
  std::uint64_t extents = 0;
  for (const Mapped& mapped : mappings_of(mount.pool().path())) {
    for (std::uint64_t at = 0; at < mapped.bytes; at += kExtentBytes, ++extents)
      EXPECT_EQ(*word_at(mount, mapped.offset + at), map_word(PageKind::kMap, coffer));
  }
  EXPECT_GE(extents, 5U);
}

TEST_F(Protection, AChildInheritsNoMapping) {
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  const auto count = [&] {
    return static_cast<int>(mappings_of(mount.pool().path()).size() +
                            mappings_of("pmfuse-coffer").size());
  };
  EXPECT_GE(count(), 2);
  EXPECT_EQ(Child(count).wait().status, 0);
}

TEST_F(Protection, AStrayWriteFaultsAndHarmsNothing) {
  DirectPool mount;
  const std::string lack = mount.attach()->lack_of_protection();
  if (!lack.empty()) {
    EXPECT_THAT(lack, testing::HasSubstr("stray write"));
    GTEST_SKIP() << lack << "; tools/test.sh --vm has protection keys";
  }
  ASSERT_EQ(mount.shell("pmfusectl coffer create --direct other").status, 0);
  enum class Stray { kPool, kSharedBlock, kInAnotherCoffersCall };
  for (const Stray stray : {Stray::kPool, Stray::kSharedBlock, Stray::kInAnotherCoffersCall}) {
    Child program([&] {
      constexpr rlimit kNoCore{0, 0};
      setrlimit(RLIMIT_CORE, &kNoCore);
      const std::unique_ptr<Attachment> client = mount.attach();
      if (!put_file(*client, std::to_string(static_cast<int>(stray)), "kept")) return 1;
      volatile std::uint64_t* const target =
          stray == Stray::kSharedBlock
              ? reinterpret_cast<std::uint64_t*>(mappings_of("pmfuse-coffer").at(0).address)
              : word_at(mount, client->root() * kInodeBytes);
      const std::unique_ptr<Attachment> other = Attachment::attach(mount / "other").value();
      std::optional<Attachment::Call> inside;
      if (stray == Stray::kInAnotherCoffersCall) inside.emplace(*other);
      std::signal(SIGSEGV, SIG_DFL);  // A sanitizer would report the fault, and exit.
      *target = 0;
      return 0;
    });
    EXPECT_EQ(program.wait().status, 128 + SIGSEGV);
  }
  EXPECT_EQ(mount.shell("cat direct/*").output, "keptkeptkept");
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0);
}

TEST_F(Protection, ADamagedPointerGivesEioAndDoesNotLeadIntoAnotherCoffer) {
  DirectPool mount;
  write_file(mount / "secret", std::string(kPageBytes, 's'));
  const Offset foreign = ino_at(mount / "secret") * kInodeBytes / kPageBytes * kPageBytes;
  Child program([&] {
    const std::unique_ptr<Attachment> client = mount.attach();
    const Ino file = put_file(*client, "file", std::string(kPageBytes, 'x')).value();
    std::array<std::byte, kPageBytes> page{};
    const Result<std::size_t> read = call(*client, [&](Engine& engine) {
      *word_at(mount, root_link_of(file * kInodeBytes)) = seal(foreign);
      return engine.read(file, 0, page);
    });
    return read ? 0 : read.error();
  });
  const Finished finished = program.wait();
  EXPECT_EQ(finished.status, EIO);
  EXPECT_THAT(finished.output, testing::HasSubstr("damage at offset"));
  EXPECT_THAT(mount.shell("touch direct/new").output, testing::HasSubstr("Read-only"));
  EXPECT_EQ(mount.shell("touch new").status, 0);
  mount.shell("pmfusectl coffer check --repair direct");
  EXPECT_TRUE(put_file(*mount.attach(), "new", "again"));
}

TEST_F(Protection, NorIntoAnExtentThatTheCofferHasGivenBack) {
  DirectPool mount;
  Child program([&] {
    const std::unique_ptr<Attachment> client = mount.attach();
    const Ino file = put_file(*client, "file", std::string(kPageBytes, 'x')).value();
    const Ino large = put_file(*client, "large", std::string(8 << 20, 'x')).value();
    const Mapped last = mappings_of(mount.pool().path()).back();
    call(*client, [&](Engine& engine) {
      return engine.set_attributes(large, {.size_bytes = 0});
    }).value();
    mount.shell("cat /dev/zero >full");
    std::array<std::byte, kPageBytes> page{};
    const Result<std::size_t> read = call(*client, [&](Engine& engine) {
      *word_at(mount, root_link_of(file * kInodeBytes)) =
          seal(last.offset + last.bytes - kPageBytes);
      return engine.read(file, 0, page);
    });
    return read ? 0 : read.error();
  });
  const Finished finished = program.wait();
  EXPECT_EQ(finished.status, EIO);
  EXPECT_THAT(finished.output, testing::HasSubstr("pointer out of bounds"));
  mount.shell("rm full; pmfusectl coffer check --repair direct");
}

}  // namespace
}  // namespace pmfuse

// A volume that is handed over within one process, where no reclaim runs unless the test says so.

#include "media/device/mapped_medium.h"
#include "restart/fixture.h"
#include "volume/handover.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

class HandedOverVolume : public MountTest {};

Ino write_unnamed(Volume& volume, const std::string& content) {
  const Ino file = volume.create_unnamed(kRootIno, S_IFREG | 0644).value().ino;
  for (std::size_t at = 0; at < content.size();)
    at += volume.write(file, at, std::as_bytes(std::span(content).subspan(at))).value();
  return file;
}

// Reclaim finds what is alive by walking the tree, and a file with no name is in none.
TEST_F(HandedOverVolume, ReclaimGoesOnAndSparesFilesWithNoName) {
  MountedPool mount("", 16 * kMiB, TestPool::kFile);
  mount.unmount();
  const std::string content = noise(1, kMiB);
  const MountOptions options{.persisters = 0};
  const auto open_medium = [&] { return MappedMedium::open(mount.pool().path(), {}).value(); };

  Child crash([&]() -> int {
    const auto medium = open_medium();
    const auto volume = Volume::mount(*medium, options).value();
    write_unnamed(*volume, noise(2, 4 * kMiB));
    _exit(volume->sync() ? 0 : 1);
  });
  ASSERT_THAT(crash.wait(), Succeeds());

  Child restarted([&]() -> int {
    const auto medium = open_medium();
    const auto old = Volume::mount(*medium, options).value();
    const Ino file = write_unnamed(*old, content);
    Handover written;
    require(FrozenVolume(*old).hand_over(written).has_value(), "handing over");
    Handover handover(dup(written.seal()));
    const auto next = take_over_volume(handover, *medium, options, private_coffers).value();

    require(next->statistics().reclaim_pending, "reclaim is pending");
    ReclaimThread(*next).finish();
    write_unnamed(*next, noise(3, 7 * kMiB));  // It takes what has been freed.
    std::string back(content.size(), '\0');
    require(next->read(file, 0, std::as_writable_bytes(std::span(back))) && back == content,
            "reading back");
    _exit(next->unmount() ? 0 : 1);  // The old volume must not unmount too.
  });
  EXPECT_THAT(restarted.wait(), Succeeds());
  EXPECT_THAT(mount.fsck(), Succeeds());
}

}  // namespace
}  // namespace pmfuse

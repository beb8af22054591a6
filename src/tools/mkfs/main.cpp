// mkfs.pmfuse: the command line around make_pool().

#include <unistd.h>

#include <fmt/format.h>

#include "base/log.h"
#include "base/sizes.h"
#include "format/pool_search.h"
#include "format/provision.h"
#include "tools/cli/command_line.h"

namespace pmfuse {
namespace {

constexpr int kRefused = 1;
constexpr int kUsage = 2;

int fail(const Problem& cause, int status) {
  log_line(LogLevel::kError, cause.message);
  return status;
}

int run(int argc, const char* const* argv) {
  MkfsOptions options{.format = {.root_uid = ::getuid(), .root_gid = ::getgid()}};
  std::string name;
  std::string size;
  std::string blocks;
  bool quiet = false;
  bool verbose = false;
  CommandLine command_line("mkfs.pmfuse",
                           "Make an empty pmfuse pool in a file or on a devdax device.");
  command_line.required("POOL", name,
                        "A file, a device such as /dev/dax0.0, LABEL=NAME or UUID=ID");
  command_line.option("SIZE", blocks, "As --size, but a bare number is KiB, as for mkfs.ext4");
  command_line.option("-s,--size", size,
                      "Create the file with this size, or resize it: 1G, 1.5GiB, 512M or bytes");
  command_line.flag("-f,-F,--force", options.force, "Erase whatever POOL holds");
  command_line.option("-L,--label", options.format.label, "Name the pool, in up to 64 bytes");
  command_line.option("--checksums", options.format.checksums,
                      "Whether file data gets checksums; on by default");
  command_line.flag("-q,--quiet", quiet, "Print nothing but errors");
  command_line.flag("-v,--verbose", verbose, "Print what was made, even with -q");
  command_line.footer("Without --force, POOL must be new or entirely zero.");
  if (const auto status = command_line.parse(argc, argv, kUsage)) return *status;
  if (!blocks.empty()) {
    if (!size.empty()) return fail({EINVAL, "give either SIZE or --size, not both"}, kUsage);
    size = blocks.find_first_not_of("0123456789") == std::string::npos ? blocks + 'K' : blocks;
  }
  if (!size.empty()) {
    const Outcome<std::uint64_t> bytes = parse_size(size);
    if (!bytes) return fail(bytes.error(), kUsage);
    options.size_bytes = *bytes;
  }

  const Outcome<std::string> resolved = resolve_pool(name);
  if (!resolved) return fail(resolved.error(), kRefused);
  const std::string& path = *resolved;
  const Outcome<OpenedPool> pool = make_pool(path, options);
  if (!pool) return fail(pool.error(), kRefused);
  if (quiet && !verbose) return 0;
  fmt::print("Made a pool of {} in {}\n", format_size(pool->superblock.size_bytes), path);
  if (!options.format.label.empty()) fmt::print("  Label:  {}\n", label_of(pool->superblock));
  fmt::print("  UUID:   {}\n  Medium: {}\nMount it with: pmfuse {} MOUNTPOINT\n",
             uuid_of(pool->superblock), pool->medium->describe(), path);
  return 0;
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) {
  return pmfuse::run_program("mkfs.pmfuse", EXIT_FAILURE, [&] { return pmfuse::run(argc, argv); });
}

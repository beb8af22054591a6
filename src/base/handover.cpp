#include "base/handover.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <stdexcept>
#include <string_view>
#include <system_error>

namespace pmfuse {
namespace {

void require_call(bool has_worked, const char* what) {
  if (!has_worked) throw std::system_error(errno, std::generic_category(), what);
}

// `command` says whether the copy survives exec.
Descriptor copy_of(int descriptor, int command) {
  Descriptor copy(::fcntl(descriptor, command, STDERR_FILENO + 1));
  require_call(static_cast<bool>(copy), "cannot copy a descriptor");
  return copy;
}

}  // namespace

Handover::Handover(int file) {
  kept_open_.emplace_back(file);
  struct stat status {};
  require_call(::fstat(file, &status) == 0, "cannot read the handover");
  std::string bytes(status.st_size, '\0');
  require_call(::pread(file, bytes.data(), bytes.size(), 0) == status.st_size,
               "cannot read the handover");
  bytes_.str(std::move(bytes));
  in_.emplace(bytes_);
}

// Each side makes a copy. So if the writer has had room for its copies, the reader has too.
Descriptor Handover::pass_descriptor(int descriptor) {
  if (!is_reading()) {
    pass(descriptor < 0 ? -1 : kept_open_.emplace_back(copy_of(descriptor, F_DUPFD)).get());
    return Descriptor();
  }
  const int number = pass(-1);
  if (number < 0) return Descriptor();
  return copy_of(kept_open_.emplace_back(number).get(), F_DUPFD_CLOEXEC);
}

void Handover::descriptor(Descriptor& own) {
  Descriptor passed = pass_descriptor(own.get());
  if (is_reading()) own = std::move(passed);
}

void Handover::end_section(const std::string& name) {
  std::string found = name;
  for (char& letter : found) (*this)(letter);
  if (found != name) throw std::runtime_error("the handover differs in its section '" + name + "'");
}

int Handover::seal() {
  const Descriptor file(::memfd_create("pmfuse-handover", MFD_CLOEXEC));
  const std::string bytes = std::move(bytes_).str();
  require_call(static_cast<bool>(file), "cannot store the handover");
  // Only the write after a short one says why.
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t written = ::write(file.get(), rest.data(), rest.size());
    require_call(written > 0, "cannot store the handover");
    rest.remove_prefix(written);
  }
  return kept_open_.emplace_back(copy_of(file.get(), F_DUPFD)).get();
}

}  // namespace pmfuse

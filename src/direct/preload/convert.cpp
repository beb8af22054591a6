// Reopening a direct file through the mount, and putting the result in place of its placeholders.

#include "direct/preload/convert.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <mutex>

#include "direct/client/reopen.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/reentry.h"

namespace pmfuse::preload {
namespace {

template <class Visit>
void for_each_number(int fd, Description& description, const Visit& visit) {
  if (description.numbers <= 1) return visit(fd);
  for_each_direct([&](int other, Description& its) {
    if (&its == &description) visit(other);
  });
}

Result<Descriptor> reopen(Description& description, int flags) {
  Attachment& attachment = description.coffer->attachment();
  return reopen_on_mount(attachment, description.file->ino(), flags,
                         attachment.root_path() + "/" + description.file->path,
                         description.file->directory());
}

// dup3 closes each placeholder, which releases no lock on the file. The caller then closes
// `source`, which would release the process's POSIX locks on the file. But the process has none,
// since a file that may be locked has no placeholder (file_locks.h).
void replace_placeholders(int fd, Description& description, int source) {
  for_each_number(fd, description, [&](int number) {
    ::dup3(source, number, (::fcntl(number, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
  });
}

void copy_offset_and_flags(const client::OpenFile& file, int to) {
  if ((file.flags() & O_PATH) != 0) return;
  ::fcntl(to, F_SETFL, file.flags());
  ::lseek(to, file.offset(), SEEK_SET);
}

bool succeeded(const Result<>& result) {
  if (!result) errno = result.error();
  return result.has_value();
}

Result<> convert_each(ConversionCause cause, absl::FunctionRef<bool(int fd)> is_wanted) {
  if (!has_direct_descriptors() || !is_in_program()) return {};
  const ReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  Result<> result;
  for_each_direct([&](int fd, Description& description) {
    if (!is_wanted(fd)) return;
    if (const Result<> converted = convert_locked(fd, description, cause); !converted) {
      result = converted;
    }
  });
  return result;
}

}  // namespace

Result<> convert_locked(int fd, Description& description, ConversionCause cause) {
  {
    const std::scoped_lock lock(description.lock);
    const client::OpenFile& file = *description.file;
    const Descriptor opened = PMFUSE_TRY(reopen(description, file.flags() | O_CLOEXEC));
    copy_offset_and_flags(file, opened.get());
    replace_placeholders(fd, description, opened.get());
    for_each_number(fd, description, [&](int number) {
      forget_number_locked(number, /*is_private=*/description.numbers == 1 && keeps_private(cause));
      set_slot(number, kConvertedSlot);
    });
  }
  close_description(description);
  count(cause);
  return {};
}

bool convert_direct(int fd, ConversionCause cause) {
  if (!is_in_program()) return true;
  return succeeded([&]() -> Result<> {
    const ReentryGuard guard;
    const std::scoped_lock lock(descriptor_table_lock);
    Description* const slot = slot_of(fd);
    return is_direct(slot) ? convert_locked(fd, *slot, cause) : Result<>();
  }());
}

bool convert_all(ConversionCause cause) {
  if (!keeps_private(cause)) share_descriptions(/*only_inherited=*/false);
  return succeeded(convert_each(cause, [](int /*fd*/) { return true; }));
}

bool convert_inheritable() {
  share_descriptions(/*only_inherited=*/true);
  return succeeded(convert_each(ConversionCause::kExec,
                                [](int fd) { return (::fcntl(fd, F_GETFD) & FD_CLOEXEC) == 0; }));
}

bool convert_for_path(int directory, const char* path) {
  if (!has_direct_descriptors()) return true;
  const std::string_view text = path != nullptr ? path : "";
  if (!text.starts_with('/')) return convert(directory, ConversionCause::kPath);
  if (!text.starts_with("/proc/") && !text.starts_with("/dev/")) return true;

  const std::size_t at = text.find("/fd");  // Also /fdinfo.
  if (at == std::string_view::npos) return true;
  const std::string_view rest = text.substr(std::min(text.find('/', at + 1), text.size() - 1) + 1);
  int fd = -1;
  const bool names_one = std::from_chars(rest.begin(), rest.end(), fd).ec == std::errc();
  return names_one ? convert(fd, ConversionCause::kPath) : convert_all(ConversionCause::kPath);
}

bool convert_for_address(const void* address, std::size_t bytes) {
  if (address == nullptr || !has_direct_descriptors()) return true;
  // The caller's path need not end with a NUL.
  struct {
    sockaddr_un address;
    char end;
  } copy{};
  std::memcpy(&copy.address, address, std::min(bytes, sizeof copy.address));
  return copy.address.sun_family != AF_UNIX || convert_for_path(AT_FDCWD, copy.address.sun_path);
}

}  // namespace pmfuse::preload

// Wrappers for stdio. libc's streams read and write their descriptor without passing a wrapper. So
// a direct file gets a stream from fopencookie, whose functions call the wrappers. Such a stream is
// a real FILE, so inline putc works, and holds its descriptor's number, so fileno works.

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cwchar>

#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

// A cookie stream does not use its _wide_data field, so the library stores this address there to
// recognize its own streams.
constinit char stream_mark = 0;
_IO_wide_data* our_mark() { return reinterpret_cast<_IO_wide_data*>(&stream_mark); }

int fd_of(void* cookie) { return static_cast<int>(reinterpret_cast<std::intptr_t>(cookie)); }

// Like libc's own streams, writes less than `bytes` only after an error.
ssize_t write_fully(int fd, const char* data, std::size_t bytes) {
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t written = ::write(fd, data + done, bytes - done);
    if (written < 0) break;
    done += written;
  }
  return static_cast<ssize_t>(done);
}

constexpr cookie_io_functions_t kStreamFunctions{
    .read = [](void* cookie, char* buffer,
               size_t bytes) { return ::read(fd_of(cookie), buffer, bytes); },
    .write = [](void* cookie, const char* data,
                size_t bytes) { return write_fully(fd_of(cookie), data, bytes); },
    .seek =
        [](void* cookie, off64_t* offset, int whence) {
          *offset = ::lseek(fd_of(cookie), *offset, whence);
          return *offset < 0 ? -1 : 0;
        },
    .close = [](void* cookie) { return ::close(fd_of(cookie)); }};

// The flags for open(2), or none if only libc understands the mode.
std::optional<int> flags_of_mode(std::string_view mode) {
  if (mode.find_first_of("rwa") != 0 || mode.find(',') != std::string_view::npos) return {};
  int flags =
      mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode[0] == 'w' ? O_TRUNC : O_APPEND);
  for (const char letter : mode.substr(1, 6)) {
    if (letter == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
    if (letter == 'x') flags |= O_EXCL;
    if (letter == 'e') flags |= O_CLOEXEC;
  }
  return flags;
}

const char* plain_mode(int flags) {
  if ((flags & O_ACCMODE) == O_RDWR) return (flags & O_APPEND) != 0 ? "a+" : "r+";
  if ((flags & O_ACCMODE) == O_WRONLY) return (flags & O_APPEND) != 0 ? "a" : "w";
  return "r";
}

FILE* make_stream(int fd, int flags) {
  FILE* const stream = ::fopencookie(reinterpret_cast<void*>(static_cast<std::intptr_t>(fd)),
                                     plain_mode(flags), kStreamFunctions);
  if (stream == nullptr) return nullptr;
  stream->_fileno = fd;
  stream->_wide_data = our_mark();
  return stream;
}

bool starts_at_end(int flags) { return (flags & (O_ACCMODE | O_APPEND)) == (O_WRONLY | O_APPEND); }

int print_direct(int fd, char* text, int bytes) {
  if (bytes < 0) return -1;
  const bool is_written = write_fully(fd, text, bytes) == bytes;
  std::free(text);
  return is_written ? bytes : -1;
}

}  // namespace

PMFUSE_INTERPOSE(FILE*, fopen, (const char* path, const char* mode)) {
  const std::optional<int> flags = flags_of_mode(mode);
  const Answer opened =
      flags ? direct_open(AT_FDCWD, path, *flags, 0666) : leave_to_kernel(AT_FDCWD, path);
  if (!opened) return PMFUSE_NEXT(fopen)(path, mode);
  if (*opened < 0) return nullptr;
  const int fd = static_cast<int>(*opened);
  if (starts_at_end(*flags)) ::lseek(fd, 0, SEEK_END);
  FILE* const stream = make_stream(fd, *flags);
  if (stream == nullptr) ::close(fd);
  return stream;
}
PMFUSE_ALIAS(fopen64, fopen);

PMFUSE_INTERPOSE(FILE*, fdopen, (int fd, const char* mode)) {
  const std::optional<int> flags = flags_of_mode(mode);
  if (!flags && !convert(fd, ConversionCause::kWideStream)) return nullptr;
  if (!is_served(fd)) {
    share_description(fd);  // With a stream, which passes no wrapper.
    return PMFUSE_NEXT(fdopen)(fd, mode);
  }
  const int present = ::fcntl(fd, F_GETFL);
  if (present < 0) return nullptr;
  if ((present & O_ACCMODE) != O_RDWR && (present & O_ACCMODE) != (*flags & O_ACCMODE)) {
    errno = EINVAL;
    return nullptr;
  }
  if ((*flags & ~present & O_APPEND) != 0) {
    if (::fcntl(fd, F_SETFL, present | O_APPEND) != 0) return nullptr;
    if (starts_at_end(*flags)) ::lseek(fd, 0, SEEK_END);
  }
  return make_stream(fd, *flags);
}

// The program may have closed the descriptor of a libc stream, and a direct file may since have
// taken that number. libc would close the number without passing a wrapper and leave its slot
// stale, so the number is converted first.
PMFUSE_INTERPOSE(int, fclose, (FILE * stream)) {
  if (stream->_wide_data != our_mark()) {
    convert(stream->_fileno, ConversionCause::kRedirection);
    forget_number(stream->_fileno);
  }
  return PMFUSE_NEXT(fclose)(stream);
}

// libc turns any stream that it reopens into one of its own, and keeps the number.
PMFUSE_INTERPOSE(FILE*, freopen, (const char* path, const char* mode, FILE* stream)) {
  if (!convert_for_path(AT_FDCWD, path) ||
      !convert(stream->_fileno, ConversionCause::kRedirection)) {
    return nullptr;
  }
  forget_number(stream->_fileno);
  if (stream->_wide_data == our_mark()) {
    constexpr std::size_t kWideDataBytes = 512;  // Twice what libc needs. The block is never freed.
    std::ignore = std::fflush(stream);
    auto* const wide_data = static_cast<_IO_wide_data*>(std::calloc(1, kWideDataBytes));
    if (wide_data == nullptr) return nullptr;
    stream->_wide_data = wide_data;
  }
  return PMFUSE_NEXT(freopen)(path, mode, stream);
}
PMFUSE_ALIAS(freopen64, freopen);

namespace {

// Only libc's own streams can be wide. So a cookie stream is turned into one: it is reopened on
// /dev/null under a borrowed number, and then given its converted descriptor back.
FILE* widenable(FILE* stream) {
  if (stream->_wide_data != our_mark()) return stream;
  const int saved_errno = errno;
  const int fd = stream->_fileno;
  std::ignore = std::fflush(stream);
  const int borrowed =
      convert(fd, ConversionCause::kWideStream) ? ::open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
  if (borrowed >= 0) {
    stream->_fileno = borrowed;
    if (wrapper_freopen("/dev/null", plain_mode(::fcntl(fd, F_GETFL)), stream) != nullptr) {
      ::close(borrowed);
      stream->_fileno = fd;
      stream->_offset = -1;  // Not known.
    }
  }
  errno = saved_errno;
  return stream;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PMFUSE_WIDE(type, name, parameters, arguments) \
  PMFUSE_INTERPOSE(type, name, parameters) { return PMFUSE_NEXT(name) arguments; }
// The form of a function that takes "...", by way of the one that takes a va_list.
#define PMFUSE_VARIADIC(name, parameters, call) \
  PMFUSE_REPLACE(int, name, parameters) {       \
    va_list rest;                               \
    va_start(rest, format);                     \
    const int result = wrapper_##call;          \
    va_end(rest);                               \
    return result;                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

PMFUSE_INTERPOSE(int, fwide, (FILE * stream, int mode)) {
  if (stream->_wide_data != our_mark()) return PMFUSE_NEXT(fwide)(stream, mode);
  // A stream with a buffer has already been used for bytes.
  if (stream->_IO_buf_base != nullptr || mode < 0) return -1;
  return mode == 0 ? 0 : PMFUSE_NEXT(fwide)(widenable(stream), mode);
}
PMFUSE_WIDE(wint_t, fgetwc, (FILE * stream), (widenable(stream)))
PMFUSE_WIDE(wint_t, fgetwc_unlocked, (FILE * stream), (widenable(stream)))
PMFUSE_WIDE(wint_t, ungetwc, (wint_t letter, FILE* stream), (letter, widenable(stream)))
PMFUSE_WIDE(wint_t, fputwc, (wchar_t letter, FILE* stream), (letter, widenable(stream)))
PMFUSE_WIDE(wint_t, fputwc_unlocked, (wchar_t letter, FILE* stream), (letter, widenable(stream)))
PMFUSE_WIDE(wint_t, putwc, (wchar_t letter, FILE* stream), (letter, widenable(stream)))
PMFUSE_WIDE(wint_t, putwc_unlocked, (wchar_t letter, FILE* stream), (letter, widenable(stream)))
PMFUSE_WIDE(int, fputws, (const wchar_t* text, FILE* stream), (text, widenable(stream)))
PMFUSE_WIDE(int, fputws_unlocked, (const wchar_t* text, FILE* stream), (text, widenable(stream)))
PMFUSE_WIDE(wchar_t*, fgetws, (wchar_t * line, int room, FILE* stream),
            (line, room, widenable(stream)))
PMFUSE_WIDE(wchar_t*, fgetws_unlocked, (wchar_t * line, int room, FILE* stream),
            (line, room, widenable(stream)))
PMFUSE_WIDE(wchar_t*, __fgetws_chk, (wchar_t * line, size_t true_room, int room, FILE* stream),
            (line, true_room, room, widenable(stream)))
PMFUSE_WIDE(wchar_t*, __fgetws_unlocked_chk,
            (wchar_t * line, size_t true_room, int room, FILE* stream),
            (line, true_room, room, widenable(stream)))
PMFUSE_WIDE(int, vfwprintf, (FILE * stream, const wchar_t* format, va_list rest),
            (widenable(stream), format, rest))
PMFUSE_WIDE(int, __vfwprintf_chk, (FILE * stream, int level, const wchar_t* format, va_list rest),
            (widenable(stream), level, format, rest))
PMFUSE_WIDE(int, vfwscanf, (FILE * stream, const wchar_t* format, va_list rest),
            (widenable(stream), format, rest))
PMFUSE_WIDE(int, __isoc99_vfwscanf, (FILE * stream, const wchar_t* format, va_list rest),
            (widenable(stream), format, rest))
PMFUSE_ALIAS(getwc, fgetwc);
PMFUSE_ALIAS(getwc_unlocked, fgetwc_unlocked);
PMFUSE_VARIADIC(fwprintf, (FILE * stream, const wchar_t* format, ...),
                vfwprintf(stream, format, rest))
PMFUSE_VARIADIC(__fwprintf_chk, (FILE * stream, int level, const wchar_t* format, ...),
                __vfwprintf_chk(stream, level, format, rest))
PMFUSE_VARIADIC(fwscanf, (FILE * stream, const wchar_t* format, ...),
                vfwscanf(stream, format, rest))
PMFUSE_VARIADIC(__isoc99_fwscanf, (FILE * stream, const wchar_t* format, ...),
                __isoc99_vfwscanf(stream, format, rest))
#if __GLIBC_PREREQ(2, 38)
PMFUSE_WIDE(int, __isoc23_vfwscanf, (FILE * stream, const wchar_t* format, va_list rest),
            (widenable(stream), format, rest))
PMFUSE_VARIADIC(__isoc23_fwscanf, (FILE * stream, const wchar_t* format, ...),
                __isoc23_vfwscanf(stream, format, rest))
#endif

// The fortified vasprintf, which libc declares only to fortified programs.
int checked_vasprintf(char** text, int level, const char* format,
                      va_list rest) __asm__("__vasprintf_chk");

PMFUSE_INTERPOSE(int, __vdprintf_chk, (int fd, int level, const char* format, va_list rest)) {
  if (!is_served(fd)) return PMFUSE_NEXT(__vdprintf_chk)(fd, level, format, rest);
  char* text = nullptr;
  const int bytes = checked_vasprintf(&text, level, format, rest);
  return print_direct(fd, text, bytes);
}
PMFUSE_REPLACE(int, vdprintf, (int fd, const char* format, va_list rest)) {
  return wrapper___vdprintf_chk(fd, 0, format, rest);
}
PMFUSE_VARIADIC(dprintf, (int fd, const char* format, ...), vdprintf(fd, format, rest))
PMFUSE_VARIADIC(__dprintf_chk, (int fd, int level, const char* format, ...),
                __vdprintf_chk(fd, level, format, rest))

}  // namespace pmfuse::preload

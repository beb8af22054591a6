#include "verify/crashcheck/script/hints.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace pmfuse::crashcheck {
namespace {

struct Hint {
  std::string_view words;  // Each has a space on either side.
  std::string_view advice;
};

constexpr auto kHints = std::to_array<Hint>({
    {" touch creat ", "write 'create PATH', or for the times 'utimes FILE SECONDS'"},
    {" mv renameat renameat2 ", "write 'rename PATH PATH'"},
    {" rm del delete remove ", "write 'unlink PATH', or for a directory 'rmdir PATH'"},
    {" ln ", "write 'link FILE PATH', or 'symlink PATH BYTES'"},
    {" cp ", "to copy 100 bytes of a, write 'create b; copy a b 0 0 100'"},
    {" echo printf dd tee pwrite ",
     "a script gives only sizes: write 'write FILE BYTES', after 'truncate FILE 0' for a '>'"},
    {" cat pread ", "write 'read FILE'; the bytes are not printed"},
    {" ls stat tree find ", "leave it out, since explain lists the files after each step"},
    {" cd pwd ", "leave it out, and write each path from the root"},
    {" fdatasync msync ", "write 'fsync FILE'"},
    {" syncfs umount unmount wait sleep ", "write 'persist' to let the persister catch up"},
    {" flush fence clwb sfence commit ",
     "the engine flushes and fences: write 'persist' or 'fsync FILE' to see it"},
    {" crash powercut poweroff reboot kill ", "leave it out, since the power is cut everywhere"},
    {" mount mkfs ", "leave it out, since a script starts on a mounted pool"},
    {" ftruncate ", "write 'truncate FILE LENGTH'"},
    {" fallocate ", "write 'allocate FILE OFFSET LENGTH'"},
    {" setfattr ", "write 'setxattr FILE XATTR BYTES'"},
    {" setfacl ", "write 'acl FILE'"},
});

// Whether one letter is wrong, extra or missing, or two neighbours are swapped.
bool is_one_slip_from(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  if (a.size() == 2 && b.size() == 2) return a[0] == b[1] && a[1] == b[0];
  return a.size() <= 1 && b.size() <= 1;
}

}  // namespace

std::string_view advice_in_place_of(std::string_view word) {
  if (word.find(' ') != word.npos) return {};
  const std::string spaced = ' ' + std::string(word) + ' ';
  for (const Hint& hint : kHints) {
    if (hint.words.find(spaced) != hint.words.npos) return hint.advice;
  }
  return {};
}

std::string_view verb_like(std::string_view word, std::span<const std::string_view> verbs) {
  std::string lower(word);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  auto found = std::ranges::find(verbs, lower);
  if (found == verbs.end()) {
    found = std::ranges::find_if(
        verbs, [&](std::string_view verb) { return is_one_slip_from(lower, verb); });
  }
  return found == verbs.end() ? std::string_view() : *found;
}

}  // namespace pmfuse::crashcheck

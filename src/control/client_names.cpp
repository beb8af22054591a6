#include "control/client_names.h"

#include <charconv>

#include <fmt/core.h>

namespace pmfuse {
namespace {

constexpr std::string_view kClientPrefix = ".pmfuse-client-";
constexpr std::size_t kHexDigits = 16;

}  // namespace

std::optional<ClientName> ClientName::parse(std::string_view text) {
  if (text.size() != kClientPrefix.size() + 1 + 2 * kHexDigits || !text.starts_with(kClientPrefix))
    return std::nullopt;
  const char* const fields = text.data() + kClientPrefix.size();
  ClientName name{static_cast<Purpose>(fields[0])};
  std::from_chars(fields + 1, fields + 1 + kHexDigits, name.ino, 16);
  std::from_chars(fields + 1 + kHexDigits, fields + 1 + 2 * kHexDigits, name.secret, 16);
  const bool is_known = name.purpose == Purpose::kFind || name.purpose == Purpose::kAdmit;
  return is_known && name.text() == text ? std::optional(name) : std::nullopt;
}

std::string ClientName::text() const {
  return fmt::format("{}{}{:016x}{:016x}", kClientPrefix, static_cast<char>(purpose), ino, secret);
}

}  // namespace pmfuse

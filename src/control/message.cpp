#include "control/message.h"

#include <algorithm>

namespace pmfuse {
namespace {

Outcome<ControlMessage> pack(int error, std::string_view text) {
  ControlMessage message{.error = error, .text_bytes = static_cast<std::uint32_t>(text.size())};
  if (text.size() > message.text.size()) return problem(E2BIG, "the control message is too long");
  text.copy(message.text.data(), text.size());
  return message;
}

// The length is the other side's word, and may be anything.
std::string_view text_of(const ControlMessage& message) {
  return {message.text.data(), std::min<std::size_t>(message.text_bytes, message.text.size())};
}

}  // namespace

Outcome<ControlMessage> ControlMessage::from_request(const ControlWords& words) {
  std::string joined;
  for (const std::string& word : words) joined.append(word).push_back('\0');
  return pack(0, joined);
}

ControlMessage ControlMessage::from_answer(const Outcome<std::string>& answer) {
  const auto message =
      answer ? pack(0, *answer) : pack(answer.error().error, answer.error().message);
  return message ? *message : *pack(message.error().error, message.error().message);
}

ControlWords ControlMessage::to_request() const {
  ControlWords words;
  std::string_view rest = text_of(*this);
  for (std::size_t end = rest.find('\0'); end != std::string_view::npos; end = rest.find('\0')) {
    words.emplace_back(rest.substr(0, end));
    rest.remove_prefix(end + 1);
  }
  return words;
}

Outcome<std::string> ControlMessage::to_answer() const {
  if (error != 0) return problem(error, std::string(text_of(*this)));
  return std::string(text_of(*this));
}

}  // namespace pmfuse

#include "control/long_answers.h"

#include "control/message.h"

namespace pmfuse {
namespace {

constexpr std::size_t kPageTextBytes = sizeof ControlMessage::text;
// Callers that die leave theirs behind.
constexpr std::size_t kAnswersKeptMax = 32;

}  // namespace

Outcome<std::string> LongAnswers::shorten(uid_t caller, Outcome<std::string> answer) {
  if (!answer || answer->size() <= kPageTextBytes) return answer;
  const std::scoped_lock lock(mutex_);
  if (kept_.size() == kAnswersKeptMax) kept_.erase(kept_.begin());
  kept_[++last_ticket_] = {caller, *std::move(answer)};
  return problem(kAnswerIsLong, std::to_string(last_ticket_));
}

Outcome<std::string> LongAnswers::page(uid_t caller, std::uint64_t ticket, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  const auto found = kept_.find(ticket);
  if (found == kept_.end() || found->second.caller != caller) {
    return problem(ESTALE, "the daemon no longer has this answer; ask again");
  }
  if (offset < found->second.text.size()) return found->second.text.substr(offset, kPageTextBytes);
  kept_.erase(found);
  return "";
}

}  // namespace pmfuse

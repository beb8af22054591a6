// What to tell someone who has written a word of the shell, or of C, where a script needs a verb.
#pragma once

#include <span>
#include <string_view>

namespace pmfuse::crashcheck {

// What a script says in place of `word`, such as "write 'create PATH'" for touch. Empty if the word
// is not a well-known one.
std::string_view advice_in_place_of(std::string_view word);
// The one of `verbs` that `word` is a slip of the keys for, or else nothing.
std::string_view verb_like(std::string_view word, std::span<const std::string_view> verbs);

}  // namespace pmfuse::crashcheck

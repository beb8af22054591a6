// The control commands on coffers. control/message.h gives their arguments.
//
// They change names without the kernel's knowledge, so each must also put its caches right.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<std::string> create_coffer(const ControlCall& call);
Outcome<std::string> serve_adopt_coffer(const ControlCall& call);
Outcome<std::string> serve_adoption_progress(const ControlCall& call);
Outcome<std::string> list_coffers(const ControlCall& call);
Outcome<std::string> set_coffer(const ControlCall& call);
Outcome<std::string> check_coffer(const ControlCall& call);
Outcome<std::string> check_coffer_by_id(const ControlCall& call);
Outcome<std::string> delete_coffer(const ControlCall& call);
Outcome<std::string> serve_dissolve_coffer(const ControlCall& call);
Outcome<std::string> compact_coffers(const ControlCall& call);

// How full the extents are, in that coffer and those inside it.
Json extents_as_json(const PoolStatus& pool, CofferId top);

// What the commands share. A problem's message says why, and the caller adds what was tried.

// The coffer that the first argument names. The monitor remembers it, since the caller may freeze
// it.
Outcome<CofferInfo> named_coffer(const ControlCall& call);
// From the arguments, of which the first `fixed_count` come before the one for checksums.
Outcome<CofferSettings> settings_of_new_coffer(const ControlCall& call, std::size_t fixed_count);
Json coffer_as_json(Volume& engine, const CofferInfo& coffer);
Json status_as_json(const CofferStatus& coffer);
// An array, in the order of their paths.
Json coffers_as_json(const PoolStatus& pool, Json (*describe)(const CofferStatus&));
// For an error that has no better explanation.
tl::unexpected<Problem> coffer_problem(int error);
// After the engine has added or removed a name.
void announce_name_change(Session& session, Ino directory, const std::string& name);

}  // namespace pmfuse

// The FUSE handlers, in groups. Each translates one request into engine calls. The kernel has
// checked permissions by then (default_permissions), and it keeps file locks itself.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <string>

#include "control/long_answers.h"
#include "engine/engine.h"
#include "fuse/admissions.h"
#include "fuse/shared_names.h"
#include "fuse/shared_opens.h"

namespace pmfuse {

// What the handlers serve.
struct Server {
  Engine& engine;
  std::string pool_path;
  std::string medium_description;
  std::atomic<std::uint64_t> writebacks{0};  // WRITEs of the kernel's dirty pages.
  LongAnswers long_answers;

  // For direct coffers.
  std::optional<std::uint64_t> direct_address;  // Where clients are received.
  SharedNames shared_names{engine};
  SharedOpens shared_opens{engine};
  Admissions admissions;
};

void add_name_handlers(fuse_lowlevel_ops& handlers);
void add_open_handlers(fuse_lowlevel_ops& handlers);
void add_listing_handlers(fuse_lowlevel_ops& handlers);
void add_attribute_handlers(fuse_lowlevel_ops& handlers);
void add_content_handlers(fuse_lowlevel_ops& handlers);
void add_control_handler(fuse_lowlevel_ops& handlers);

}  // namespace pmfuse

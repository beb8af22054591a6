// A mounted pool with a direct coffer, and shorthands for a client of it.
#pragma once

#include <sys/stat.h>

#include <cstring>

#include <gmock/gmock.h>

#include "direct/client/attachment.h"
#include "support/mounted_pool.h"

namespace pmfuse {

class DirectPool : public MountedPool {
 public:
  explicit DirectPool(const std::string& options = "") : MountedPool(options) {
    const Finished made = shell("pmfusectl coffer create --direct direct");
    if (made.status != 0) throw std::runtime_error(made.output);
  }

  std::string coffer() const { return *this / "direct"; }
  std::unique_ptr<Attachment> attach() const {
    Outcome<std::unique_ptr<Attachment>> attached =
        Attachment::attach(coffer(), {.ownership = {.is_eager = true}});
    if (!attached) throw std::runtime_error(attached.error().message);
    return *std::move(attached);
  }
};

// Runs `body` on the client's engine, as one call, having asked the kernel for the root.
template <class Body>
auto call(Attachment& client, const Body& body) -> decltype(body(client.engine())) {
  const Attachment::Call inside(client);
  if (!inside) return refuse(ENOTCONN);
  client.claim(client.root());
  return body(client.engine());
}

// Makes a file in the coffer's root, and keeps the reference. Returns its number.
inline Result<Ino> put_file(Attachment& client, std::string_view name, std::string_view content) {
  return call(client, [&](Engine& engine) -> Result<Ino> {
    const Ino file = PMFUSE_TRY(engine.create(client.root(), name, S_IFREG | 0644)).ino;
    while (!content.empty())
      content.remove_prefix(
          PMFUSE_TRY(engine.append(file, std::as_bytes(std::span(content)))).bytes);
    return file;
  });
}

}  // namespace pmfuse

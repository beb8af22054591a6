// Finding, making, moving and removing names. CREATE also opens the file, and is in opens.cpp.

#include <cstdio>
#include <span>

#include "control/client_names.h"
#include "direct/daemon/shared_inodes.h"
#include "fuse/request.h"

namespace pmfuse {
namespace {

// False if the name is spent, or is not a direct client's after all.
bool look_up_for_client(Request request, Ino directory, const ClientName& name) {
  Server& server = request.server();
  const auto grant = server.reopen_grants.make(request.caller(), directory, name);
  if (!grant) return false;
  fuse_entry_param entry = request.entry_of(ReopenGrants::stat_of_directory(grant->directory));
  entry.entry_timeout = 0;
  fuse_reply_entry(request.raw(), &entry);
  return true;
}

void look_up_granted(Request request, Ino directory, std::string_view name) {
  if (name != kEntryToFind && name != kEntryToLink) return request.reply_error(ENOENT);
  Result<Stat> held = request.server().reopen_grants.use(request.caller(), directory);
  if (!held) return request.reply_error(held.error());
  // The kernel links no file that it knows to have no name. The reply to LINK puts the count right.
  if (name == kEntryToLink && held->link_count == 0 && make_linkable(request.engine(), held->ino))
    held->link_count = 1;
  fuse_entry_param entry = request.entry_of(*held);
  entry.entry_timeout = 0;
  if (name == kEntryToLink) entry.attr_timeout = 1;
  request.send_entry(entry);
}

// Unlike the error, an entry without an inode is cached.
void reply_missing(Request request, Ino directory, const char* name) {
  const fuse_entry_param missing{
      .ino = 0, .entry_timeout = request.server().leases.note_missing(directory, name)};
  if (!request.may_cache(directory)) return request.reply_error(ENOENT);
  fuse_reply_entry(request.raw(), &missing);
}

void lookup(Request request, Ino directory, const char* name) {
  if (ReopenGrants::is_grant_directory(directory)) return look_up_granted(request, directory, name);
  // The kernel asks for "." only to decode a file handle, whose inode it does not hold and which
  // may be of any type, or long gone. For ".." it holds the directory, as for any other name.
  if (std::string_view(name) == ".") {
    return request.reply_entry(request.engine().lookup_number(directory));
  }
  const std::optional<ClientName> client_name = ClientName::parse(name);
  if (client_name && look_up_for_client(request, directory, *client_name)) return;

  const Result<Stat> found = request.engine().lookup(directory, name);
  if (!found && found.error() == ENOENT && !client_name)
    return reply_missing(request, directory, name);
  request.reply_entry(found);
}

// The kernel gives all its references back at once, when it lets go of the inode.
void drop_references(Request request, Ino ino, std::uint64_t references) {
  request.session().page_drops().forget(ino);
  request.server().naming_order.forget(ino);
  request.server().early_reads.note_uncached(ino);
  request.engine().forget(ino, references);
  request.server().leases.forget(ino);
}

void forget(Request request, Ino ino, std::uint64_t references) {
  drop_references(request, ino, references);
  fuse_reply_none(request.raw());
}

void forget_many(Request request, std::size_t count, fuse_forget_data* items) {
  for (const fuse_forget_data& item : std::span(items, count))
    drop_references(request, item.ino, item.nlookup);
  fuse_reply_none(request.raw());
}

template <class Make>
void make_name(Request request, Ino directory, const char* name, const Make& make) {
  request.server().coffer_moves.note_destination(request.caller().pid, directory);
  const Result<Stat> made = request.with_space(make);
  if (made) request.server().leases.note_made(directory, name);
  request.reply_entry(made);
}

void make_node(Request request, Ino directory, const char* name, mode_t mode, dev_t device) {
  make_name(request, directory, name, [&] {
    return request.engine().create(directory, name, mode, request.creator(),
                                   static_cast<std::uint32_t>(device));
  });
}

void make_directory(Request request, Ino directory, const char* name, mode_t mode) {
  make_node(request, directory, name, S_IFDIR | (mode & ALLPERMS), 0);
}

void make_symlink(Request request, const char* target, Ino directory, const char* name) {
  make_name(request, directory, name,
            [&] { return request.engine().symlink(directory, name, target, request.creator()); });
}

// A new name must not become durable ahead of the stores that were made through a mapping.
Result<> write_back_before_naming(Request request, Ino ino) {
  PMFUSE_TRY(flush_mappings(request.engine(), ino));
  return request.server().writable_files.write_back(request.session(), ino);
}

// Returns the inode that has the name, or 0 if there is no need to know.
Result<Ino> write_back_before_moving(Request request, Ino directory, const char* name) {
  Server& server = request.server();
  if (server.writable_files.count() == 0 && !server.naming_order.has_synced_files() &&
      server.engine.coffers().mapped_files.is_empty()) {
    return 0;
  }
  const Result<Stat> found = request.engine().lookup(directory, name);
  if (!found) return 0;  // The rename will say why.
  const Result<> written = write_back_before_naming(request, found->ino);
  request.engine().forget(found->ino);
  return written.map([&] { return found->ino; });
}

void make_link(Request request, Ino ino, Ino directory, const char* name) {
  const Result<> written = write_back_before_naming(request, ino);
  if (!written) return request.reply(written);
  make_name(request, directory, name, [&] {
    return request.server().naming_order.name_in_order(
        ino, [&] { return request.engine().link(ino, directory, name); });
  });
}

template <auto kRemove>
void remove_name(Request request, Ino directory, const char* name) {
  const Result<> ready =
      request.server().coffer_moves.prepare_removal(request.caller().pid, directory);
  request.reply(ready ? (request.engine().*kRemove)(directory, name) : ready);
}

void note_new_name(Request request, Ino parent, const char* name) {
  const Result<Stat> moved = request.engine().lookup(parent, name);
  if (!moved) return;
  // The kernel does not notice that the cached listing of what it has moved has the old "..".
  if (S_ISDIR(moved->mode)) request.session().expire_listing(moved->ino);
  request.server().leases.forbid(moved->ino);  // Its new directory may be watched.
  request.engine().forget(moved->ino);
}

void move_name(Request request, Ino from, const char* from_name, Ino to, const char* to_name,
               unsigned flags) {
  const Result<Ino> file = write_back_before_moving(request, from, from_name);
  const Result<Ino> other = file && (flags & RENAME_EXCHANGE) != 0
                                ? write_back_before_moving(request, to, to_name)
                                : file;
  if (!other) return request.reply_error(other.error());
  const Result<> moved = request.server().naming_order.name_in_order(*file, [&] {
    return request.with_space([&] {
      return request.engine().rename(from, from_name, to, to_name, flags, request.creator());
    });
  });
  if (moved) request.server().leases.note_made(to, to_name);
  if (moved && from != to) {
    note_new_name(request, to, to_name);
    if ((flags & RENAME_EXCHANGE) != 0) note_new_name(request, from, from_name);
  }
  request.reply(moved);
}

}  // namespace

void add_name_handlers(fuse_lowlevel_ops& handlers) {
  handlers.lookup = handle<lookup>;
  handlers.forget = handle<forget>;
  handlers.forget_multi = handle<forget_many>;
  handlers.mknod = handle<make_node>;
  handlers.mkdir = handle<make_directory>;
  handlers.symlink = handle<make_symlink>;
  handlers.link = handle<make_link>;
  handlers.unlink = handle<remove_name<&Volume::unlink>>;
  handlers.rmdir = handle<remove_name<&Volume::rmdir>>;
  handlers.rename = handle<move_name>;
}

}  // namespace pmfuse

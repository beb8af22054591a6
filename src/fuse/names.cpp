// Finding, making, moving and removing names. CREATE also opens the file, and is in opens.cpp.

#include <cstdio>
#include <span>

#include "control/client_names.h"
#include "fuse/request.h"

namespace pmfuse {
namespace {

// False if the name is not a direct client's after all.
bool look_up_for_client(Request request, Ino directory, const char* text, const ClientName& name) {
  const Result<Stat> found = request.engine().lookup_for_client(name.ino, name.secret);
  if (!found) return false;
  const bool is_find = name.purpose == ClientName::Purpose::kFind;
  // The kernel would move a directory to its new name, under all who are in it.
  if (is_find && (!S_ISDIR(found->mode) || found->link_count == 0)) {
    request.server().shared_names.note(request.session(), directory, text, *found);
    request.reply_entry(found);
    return true;
  }
  if (!is_find) request.server().admissions.grant(request.caller(), found->ino);
  request.engine().forget(found->ino);
  request.reply_error(ENOENT);
  return true;
}

void lookup(Request request, Ino directory, const char* name) {
  // The kernel asks for "." only to decode a file handle, whose inode it does not hold and which
  // may be of any type, or long gone. For ".." it holds the directory, as for any other name.
  if (std::string_view(name) == ".") {
    return request.reply_entry(request.engine().lookup_number(directory));
  }
  const std::optional<ClientName> client_name = ClientName::parse(name);
  if (client_name && look_up_for_client(request, directory, name, *client_name)) return;

  const Result<Stat> found = request.engine().lookup(directory, name);
  if (!found && found.error() == ENOENT && !client_name && !request.engine().is_shared(directory)) {
    // Unlike the error, an entry without an inode is cached.
    const fuse_entry_param missing{.ino = 0, .entry_timeout = kCacheSeconds};
    fuse_reply_entry(request.raw(), &missing);
  } else if (std::string_view(name) == "..") {
    request.reply_entry(found);
  } else {
    request.reply_entry(directory, name, found);
  }
}

void forget(Request request, Ino ino, std::uint64_t references) {
  request.engine().forget(ino, references);
  fuse_reply_none(request.raw());
}

void forget_many(Request request, std::size_t count, fuse_forget_data* items) {
  for (const fuse_forget_data& item : std::span(items, count)) {
    request.engine().forget(item.ino, item.nlookup);
  }
  fuse_reply_none(request.raw());
}

void make_node(Request request, Ino directory, const char* name, mode_t mode, dev_t device) {
  request.reply_entry(directory, name, request.with_space([&] {
    return request.engine().create(directory, name, mode, request.creator(),
                                   static_cast<std::uint32_t>(device));
  }));
}

void make_directory(Request request, Ino directory, const char* name, mode_t mode) {
  make_node(request, directory, name, S_IFDIR | (mode & ALLPERMS), 0);
}

void make_symlink(Request request, const char* target, Ino directory, const char* name) {
  request.reply_entry(directory, name, request.with_space([&] {
    return request.engine().symlink(directory, name, target, request.creator());
  }));
}

void make_link(Request request, Ino ino, Ino directory, const char* name) {
  request.reply_entry(directory, name, request.with_space([&] {
    return request.engine().link(ino, directory, name);
  }));
}

void remove_name(Request request, Ino directory, const char* name) {
  request.reply(request.engine().unlink(directory, name));
}

void remove_directory(Request request, Ino directory, const char* name) {
  request.reply(request.engine().rmdir(directory, name));
}

void note_new_name(Request request, Ino parent, const char* name) {
  const Result<Stat> moved = request.engine().lookup(parent, name);
  if (!moved) return;
  if (request.engine().is_shared(parent)) {
    request.server().shared_names.note(request.session(), parent, name, *moved);
  } else if (S_ISDIR(moved->mode)) {
    // The kernel does not notice that the cached listing of what it has moved has the old "..".
    request.session().expire_listing(moved->ino);
  }
  request.engine().forget(moved->ino);
}

void move_name(Request request, Ino from, const char* from_name, Ino to, const char* to_name,
               unsigned flags) {
  const Result<> moved = request.with_space([&] {
    return request.engine().rename(from, from_name, to, to_name, flags, request.creator());
  });
  if (moved && (from != to || request.engine().is_shared(to))) {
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
  handlers.unlink = handle<remove_name>;
  handlers.rmdir = handle<remove_directory>;
  handlers.rename = handle<move_name>;
}

}  // namespace pmfuse

// Replaces the C library's calls on files. Each becomes an Operation, and then
// the system call itself.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "tests/disk/operation.h"

// Defines the symbol `name`, without clashing with the C library's declaration.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK(name, result, ...)                                              \
  extern "C" auto Hook_##name(__VA_ARGS__)->decltype(result) __asm__(#name); \
  auto Hook_##name(__VA_ARGS__) -> decltype(result) { return result; }
// NOLINTEND(bugprone-macro-parentheses)

namespace traind::faulty_disk {
namespace {

using Text = const char*;

// Makes a system call unless a rule fails it.
template <typename... Arguments>
int64_t Call(const Operation& operation, int number, Arguments... arguments) {
  return operation.Fails() ? -1 : syscall(number, arguments...);
}

template <typename Function>
Function* Original(Text name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Open(int folder, Text path, int flags, int mode) {
  Text name = (flags & O_CREAT) != 0 ? "create" : "open";
  return Call({name, folder, path}, SYS_openat, folder, path, flags, mode);
}

int Stat(Text path, void* info, int flags) {
  return Call({"stat", AT_FDCWD, path}, SYS_newfstatat, AT_FDCWD, path, info,
              flags);
}

int StatFileSystem(Text path, struct statfs* info) {
  constexpr int kNfs = 0x6969;
  const Operation operation("mount", AT_FDCWD, path);
  const int result = Call(operation, SYS_statfs, path, info);
  if (operation.Has("nfs")) info->f_type = kNfs;
  return result;
}

int64_t Read(int file, void* bytes, size_t count) {
  return Call({"read", file}, SYS_read, file, bytes, count);
}

int64_t ReadAt(int file, void* bytes, size_t count, off_t offset) {
  return Call({"read", file}, SYS_pread64, file, bytes, count, offset);
}

// A negative offset stands for the file's position.
int64_t Write(int file, const void* bytes, size_t count, off_t offset) {
  const Operation operation("write", file);
  // A torn write takes half of the bytes, and then finds the disk full.
  if (operation.Has("short") || operation.Has("torn")) count -= count / 2;
  const int64_t done = Call(operation, offset < 0 ? SYS_write : SYS_pwrite64,
                            file, bytes, count, offset);
  operation.NoteWrite(offset < 0 ? offset : offset + done, done);
  if (!operation.Has("torn")) return done;
  errno = ENOSPC;
  return -1;
}

int64_t WriteParts(int file, const iovec* parts, int count) {
  const Operation operation("write", file);
  const int64_t done = Call(operation, SYS_writev, file, parts, count);
  operation.NoteWrite(-1, done);
  return done;
}

int Sync(int file, int number) {
  const Operation operation("sync", file);
  if (!operation.on_disk()) return syscall(number, file);
  operation.Fails() ? operation.DropUnsynced() : operation.Sync();
  return operation.Fails() ? -1 : 0;
}

// A network file system reports here what it could not write.
int Close(int file) {
  const Operation operation("close", file);
  if (operation.Fails()) operation.DropUnsynced();
  const int result = syscall(SYS_close, file);
  return operation.Fails() ? -1 : result;
}

int Allocate(int file, off_t offset, off_t bytes) {
  return Operation("write", file).Fails()
             ? errno
             : Original<int(int, off_t, off_t)>("posix_fallocate")(file, offset,
                                                                   bytes);
}

int Truncate(int file, off_t bytes) {
  return Call({"write", file}, SYS_ftruncate, file, bytes);
}

int MakeFolder(Text path, int mode) {
  return Call({"mkdir", AT_FDCWD, path}, SYS_mkdir, path, mode);
}

int Link(Text from, Text to) {
  return Call({"link", AT_FDCWD, to}, SYS_link, from, to);
}

int Rename(int from_folder, Text from, int to_folder, Text to, int flags) {
  const Operation operation("rename", to_folder, to);
  if (operation.Fails()) return -1;
  if (flags == 0 && faccessat(from_folder, from, F_OK, 0) == 0)
    operation.KeepInode();
  return syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

// With `either`, the path may be a file or a folder, whatever the flags say.
int Remove(int folder, Text path, int flags, bool either = false) {
  const Operation operation("remove", folder, path);
  if (operation.Fails()) return -1;
  if (operation.KeepInode()) return 0;
  const int result = syscall(SYS_unlinkat, folder, path, flags);
  return result != 0 && errno == EISDIR && either
             ? syscall(SYS_unlinkat, folder, path, AT_REMOVEDIR)
             : result;
}

DIR* OpenFolder(Text path) {
  return Operation("open", AT_FDCWD, path).Fails()
             ? nullptr
             : Original<DIR*(Text)>("opendir")(path);
}

void* ReadFolder(DIR* folder) {
  static auto* const kOriginal = Original<void*(DIR*)>("readdir64");
  return Operation("list", dirfd(folder)).Fails() ? nullptr : kOriginal(folder);
}

// With the effect "bus", the mapping is made and every read of it fails.
int64_t Map(void* at, size_t bytes, int access, int flags, int file,
            off_t offset) {
  if (file < 0) return syscall(SYS_mmap, at, bytes, access, flags, -1, offset);
  const Operation operation("map", file);
  const off_t beyond_the_end = off_t{1} << 40;
  return Call(operation, SYS_mmap, at, bytes, access, flags, file,
              operation.Has("bus") ? beyond_the_end : offset);
}

}  // namespace

// The names with "64" are the same calls on x86-64.
#define HOOK_BOTH(name, ...) HOOK(name, __VA_ARGS__) HOOK(name##64, __VA_ARGS__)

// clang-format off
HOOK_BOTH(open, Open(AT_FDCWD, path, flags, mode), Text path, int flags, int mode)
HOOK_BOTH(openat, Open(at, path, flags, mode), int at, Text path, int flags, int mode)
HOOK_BOTH(stat, Stat(path, info, 0), Text path, void* info)
HOOK_BOTH(lstat, Stat(path, info, AT_SYMLINK_NOFOLLOW), Text path, void* info)
HOOK_BOTH(__xstat, Stat(path, info, 0), int, Text path, void* info)
HOOK_BOTH(__lxstat, Stat(path, info, AT_SYMLINK_NOFOLLOW), int, Text path, void* info)
HOOK_BOTH(statfs, StatFileSystem(path, info), Text path, struct statfs* info)
HOOK_BOTH(pread, ReadAt(file, to, count, at), int file, void* to, size_t count, off_t at)
HOOK_BOTH(pwrite, Write(file, from, count, at), int file, Text from, size_t count, off_t at)
HOOK_BOTH(readdir, ReadFolder(folder), DIR* folder)
HOOK_BOTH(posix_fallocate, Allocate(file, at, bytes), int file, off_t at, off_t bytes)
HOOK_BOTH(ftruncate, Truncate(file, bytes), int file, off_t bytes)
HOOK_BOTH(mmap, Map(at, bytes, access, flags, file, offset),
          void* at, size_t bytes, int access, int flags, int file, off_t offset)
HOOK(read, Read(file, to, count), int file, void* to, size_t count)
HOOK(write, Write(file, from, count, -1), int file, Text from, size_t count)
HOOK(writev, WriteParts(file, parts, count), int file, const iovec* parts, int count)
HOOK(fsync, Sync(file, SYS_fsync), int file)
HOOK(fdatasync, Sync(file, SYS_fdatasync), int file)
HOOK(close, Close(file), int file)
HOOK(opendir, OpenFolder(path), Text path)
HOOK(mkdir, MakeFolder(path, mode), Text path, int mode)
HOOK(link, Link(from, to), Text from, Text to)
HOOK(rename, Rename(AT_FDCWD, from, AT_FDCWD, to, 0), Text from, Text to)
HOOK(renameat2, Rename(from_at, from, to_at, to, flags),
     int from_at, Text from, int to_at, Text to, int flags)
HOOK(unlink, Remove(AT_FDCWD, path, 0), Text path)
HOOK(unlinkat, Remove(at, path, flags), int at, Text path, int flags)
HOOK(rmdir, Remove(AT_FDCWD, path, AT_REMOVEDIR), Text path)
HOOK(remove, Remove(AT_FDCWD, path, 0, /*either=*/true), Text path)
// clang-format on

}  // namespace traind::faulty_disk

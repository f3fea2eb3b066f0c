#include "tests/disk/operation.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace traind::faulty_disk {
namespace {

// The library's own calls pass straight through its hooks.
thread_local bool inside = false;

std::string Control(const std::string& name) {
  return std::getenv("FAULTY_DISK") + ("/" + name);
}

std::string LinkOf(int descriptor) {
  return descriptor == AT_FDCWD ? "/proc/self/cwd"
                                : "/proc/self/fd/" + std::to_string(descriptor);
}

std::string PathOf(int descriptor, const char* path) {
  if (path != nullptr && path[0] == '/') return path;
  char target[4096];
  const ssize_t size =
      readlink(LinkOf(descriptor).c_str(), target, sizeof target);
  const std::string own(target, std::max<ssize_t>(size, 0));
  return path != nullptr ? own + "/" + path : own;
}

std::string ReadAll(int descriptor) {
  std::string bytes;
  char part[1 << 14];
  for (ssize_t count = 0;
       (count = pread(descriptor, part, sizeof part, bytes.size())) > 0;)
    bytes.append(part, count);
  return bytes;
}

std::string Load(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  std::string bytes = ReadAll(descriptor);
  close(descriptor);
  return bytes;
}

// Closing a second descriptor would drop the locks that SQLite has on a file.
std::string ContentsOf(int descriptor) {
  return (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY
             ? Load(LinkOf(descriptor))
             : ReadAll(descriptor);
}

void Write(const std::string& path, int flags, const std::string& bytes) {
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
  if (write(descriptor, bytes.data(), bytes.size()) != std::ssize(bytes))
    std::abort();
  close(descriptor);
}

// The process may be killed at any point.
void Store(const std::string& path, const std::string& bytes) {
  Write(Control("draft"), O_TRUNC, bytes);
  rename(Control("draft").c_str(), path.c_str());
}

std::vector<std::string> NamesIn(const std::string& folder) {
  std::vector<std::string> names;
  DIR* const listing = opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* entry = readdir(listing)) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") names.push_back(name);
  }
  closedir(listing);
  std::sort(names.begin(), names.end());
  return names;
}

// Has "INODE KIND NAME" and a zero byte for each entry.
std::string ListingOf(const std::string& folder) {
  std::string listing;
  for (const std::string& name : NamesIn(folder)) {
    struct stat info;
    if (lstat((folder + "/").append(name).c_str(), &info) != 0) continue;
    listing += std::to_string(info.st_ino);
    listing += S_ISDIR(info.st_mode) ? " folder " : " file ";
    listing += name + '\0';
  }
  return listing;
}

bool IsOpenFolder(int descriptor) {
  struct stat info;
  return fstat(descriptor, &info) == 0 && S_ISDIR(info.st_mode);
}

}  // namespace

Operation::Operation(const char* name, int descriptor, const char* path)
    : descriptor_(descriptor) {
  if (inside || std::getenv("FAULTY_DISK") == nullptr) return;
  const int error = errno;
  path_ = PathOf(descriptor, path);
  if ((path_ + "/").starts_with(Control("root/"))) {
    inside = true;
    lock_ = open(Control("lock").c_str(), O_RDWR | O_CLOEXEC);
    if (lock_ < 0) std::abort();
    while (flock(lock_, LOCK_EX) != 0) {
    }
    ApplyRules(name);
  }
  errno = error;
}

Operation::~Operation() {
  if (!on_disk()) return;
  const int error = errno;
  // A child that was just forked may share the descriptor.
  flock(lock_, LOCK_UN);
  close(lock_);
  inside = false;
  errno = error;
}

// A rule is "SKIP TIMES PROGRAM CALLS EFFECT PATTERN". It lets SKIP matching
// calls pass, and then fires at each of the next TIMES.
void Operation::ApplyRules(const char* name) {
  const bool was_off = access(Control("off").c_str(), F_OK) == 0;
  for (const std::string& id : NamesIn(Control("rules"))) {
    const std::string file = Control("rules/" + id);
    const std::string rule = Load(file);
    int skip = 0, times = 0, counts_end = 0;
    char program[64], calls[128], effect[16], pattern[512];
    if (was_off || !effect_.empty() ||
        // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
        std::sscanf(rule.c_str(), "%d %d%n %63s %127s %15s %511s", &skip,
                    &times, &counts_end, program, calls, effect,
                    pattern) != 6 ||
        times == 0 || std::strstr(calls, name) == nullptr ||
        fnmatch(program, program_invocation_short_name, 0) != 0 ||
        fnmatch(pattern, path_.c_str(), 0) != 0)
      continue;
    if (skip == 0) {
      effect_ = effect;
      if (Has("off")) Write(Control("off"), 0, "");
      Write(Control("fired"), O_APPEND,
            id + " " + program_invocation_short_name + " " + name + " " +
                effect_ + " " + path_ + "\n");
    }
    --(skip > 0 ? skip : times);
    Store(file, std::to_string(skip) + " " + std::to_string(times) +
                    rule.substr(counts_end));
  }
  if (Has("kill")) kill(getpid(), SIGKILL);
  if (!was_off && !Has("off")) return;
  // The test is about to kill all processes.
  flock(lock_, LOCK_UN);
  while (true) pause();
}

bool Operation::Fails() const {
  const int error = Has("EIO")      ? EIO
                    : Has("ESTALE") ? ESTALE
                    : Has("ENOSPC") ? ENOSPC
                    : Has("ENOENT") ? ENOENT
                                    : 0;
  if (error != 0) errno = error;
  return error != 0;
}

std::string Operation::RecordIn(const char* folder) const {
  struct stat info{};
  fstat(descriptor_, &info);
  return Control(folder + std::to_string(info.st_ino));
}

void Operation::Sync() const {
  if (IsOpenFolder(descriptor_)) {
    Store(RecordIn("synced/"), ListingOf(LinkOf(descriptor_)));
    return;
  }
  std::string bytes = ContentsOf(descriptor_);
  const std::string lost = Load(RecordIn("lost/"));
  const std::string before = lost.empty() ? "" : Load(RecordIn("synced/"));
  for (size_t i = 0; i < std::min(lost.size(), bytes.size()); ++i) {
    if (lost[i] != 0) bytes[i] = i < before.size() ? before[i] : '\0';
  }
  Store(RecordIn("synced/"), bytes);
}

void Operation::DropUnsynced() const {
  const int error = errno;
  if (!IsOpenFolder(descriptor_)) {
    std::string lost = ContentsOf(descriptor_);
    const std::string before = Load(RecordIn("synced/"));
    for (size_t i = 0; i < lost.size(); ++i)
      lost[i] = i >= before.size() || lost[i] != before[i] ? 1 : 0;
    Store(RecordIn("lost/"), lost);
  }
  errno = error;
}

void Operation::NoteWrite(int64_t end, int64_t count) const {
  if (!on_disk() || count <= 0) return;
  std::string lost = Load(RecordIn("lost/"));
  if (lost.empty()) return;
  if (end < 0) end = lseek(descriptor_, 0, SEEK_CUR);
  for (int64_t i = end - count; i < std::min(end, std::ssize(lost)); ++i)
    lost[i] = 0;
  Store(RecordIn("lost/"), lost);
}

bool Operation::KeepInode() const {
  struct stat info;
  if (!on_disk() || lstat(path_.c_str(), &info) != 0) return false;
  const std::string kept = Control("removed/" + std::to_string(info.st_ino));
  if (S_ISDIR(info.st_mode))
    return NamesIn(path_).empty() && rename(path_.c_str(), kept.c_str()) == 0;
  if (info.st_nlink == 1 && link(path_.c_str(), kept.c_str()) != 0)
    std::abort();
  return false;
}

}  // namespace traind::faulty_disk

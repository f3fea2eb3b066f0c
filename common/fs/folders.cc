#include "common/fs/folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/fs/disk.h"

namespace traind {

std::vector<Path> ListFolder(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end;
       !error && next != end; next.increment(error)) {
    entries.push_back(next->path());
  }
  if (error) {
    ReadError(folder, error.value()).IgnoreError();
    return {};
  }
  std::ranges::sort(entries);
  return entries;
}

absl::Status MakeOneFolder(const Path& folder, mode_t mode) {
  RETURN_IF_ERROR(DiskWatch::Check());
  if (mkdir(folder.c_str(), mode) != 0 && errno != EEXIST)
    return FileError(folder);
  return SyncFolder(folder.parent_path());
}

void RemoveAll(const Path& path) {
  if (!DiskWatch::Check().ok()) return;
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

absl::StatusOr<Path> ResolvePath(const Path& path) {
  constexpr int kMaxLinks = 40;
  Path resolved = "/";
  // Reversed. A link that leads nowhere yet is followed too.
  std::vector<Path> parts(path.begin(), path.end());
  std::ranges::reverse(parts);
  for (int links = 0; !parts.empty();) {
    const Path part = std::move(parts.back());
    parts.pop_back();
    if (part.empty() || part == ".") continue;
    const Path next = part == ".." ? resolved.parent_path() : resolved / part;
    std::error_code no_link;
    const Path target = std::filesystem::read_symlink(next, no_link);
    if (no_link) {
      if (absl::Status why = ReadError(next, no_link.value()); IsIoError(why))
        return why;
      resolved = next;
      continue;
    }
    if (++links > kMaxLinks) return Failure(path.string(), ": too many links");
    const std::vector<Path> more(target.begin(), target.end());
    parts.insert(parts.end(), more.rbegin(), more.rend());
  }
  return resolved;
}

bool IsUnder(const Path& path, const Path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end())
             .first == folder.end();
}

bool IsSafeRelativeName(std::string_view name) {
  for (const std::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == ".." || part.size() > 240) {
      return false;
    }
  }
  return name.size() <= 1024 && IsOneLine(name);
}

}  // namespace traind

#include "worker/push/local_file.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/escaping.h"
#include "common/base/byte_progress.h"
#include "common/base/sha256.h"
#include "common/fs/git_lfs.h"

namespace traind {

absl::StatusOr<LocalFile> LocalFile::Open(const Path& path, std::string name) {
  // Opening a pipe would otherwise wait for its writer.
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY | O_NONBLOCK));
  struct stat about{};
  if (fstat(file.descriptor(), &about) != 0) return FileError(path);
  if (!S_ISREG(about.st_mode))
    return Failure(path.string(), " is no regular file");
  LocalFile local{std::move(name), std::move(file), about.st_size};
  ASSIGN_OR_RETURN(const std::string start, local.ReadStart(4096));
  RETURN_IF_ERROR(RefuseLfsPointer(start, path));
  return local;
}

absl::StatusOr<LocalFile> LocalFile::OfText(std::string_view text,
                                            std::string name) {
  ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  const Path path = folder->path() / "text";
  RETURN_IF_ERROR(WriteFileAtomically(path, text));
  return Open(path, std::move(name));
}

absl::StatusOr<std::string> LocalFile::ReadStart(int64_t count) const {
  std::string text(std::min(count, bytes), '\0');
  RETURN_IF_ERROR(file.ReadAt(0, std::ssize(text), text.data()));
  return text;
}

absl::Status LocalFile::Hash(const Notify& notify) {
  ByteProgress progress("Hashing " + name, bytes, notify);
  Sha256 digest;
  absl::crc32c_t checksum{0};
  std::string part;
  for (int64_t done = 0; done < bytes; done += std::ssize(part)) {
    part.resize(std::min<int64_t>(bytes - done, 1 << 20));
    RETURN_IF_ERROR(file.ReadAt(done, std::ssize(part), part.data()));
    digest.Add(part);
    if (crc32c) checksum = absl::ExtendCrc32c(checksum, part);
    progress.Add(std::ssize(part));
  }
  if (crc32c && *crc32c != static_cast<uint32_t>(checksum)) {
    return absl::DataLossError(absl::StrCat(
        file.path().string(),
        " is damaged: its checksum is not the one in the manifest"));
  }
  sha256 = digest.Finish();
  return absl::OkStatus();
}

bool IsGitIdOf(std::string_view id, std::string_view text) {
  const std::string blob =
      absl::StrCat("blob ", text.size(), std::string(1, '\0'), text);
  std::string sha1(SHA_DIGEST_LENGTH, '\0');
  SHA1(reinterpret_cast<const unsigned char*>(blob.data()), blob.size(),
       reinterpret_cast<unsigned char*>(sha1.data()));
  return id == absl::BytesToHexString(sha1) || id == Sha256::Of(blob);
}

}  // namespace traind

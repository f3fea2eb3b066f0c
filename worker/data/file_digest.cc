#include "worker/data/file_digest.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "absl/time/clock.h"

namespace traind {
namespace {

constexpr size_t kSampledBlocks = 256;
constexpr size_t kBlockBytes = 4096;

// File times are coarse: within this, a change may leave them as they are.
constexpr absl::Duration kClockTick = absl::Milliseconds(20);

}  // namespace

std::string Digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return SpellDigest(hash.high64, hash.low64);
}

std::string SpellDigest(uint64_t high, uint64_t low) {
  return absl::StrCat(absl::Hex(high, absl::kZeroPad16),
                      absl::Hex(low, absl::kZeroPad16));
}

std::string DigestOfFile(const Path& path, std::string_view bytes,
                         size_t large_bytes) {
  struct stat info;
  if (bytes.size() < large_bytes || stat(path.c_str(), &info) != 0) {
    return Digest(bytes);
  }
  const absl::Time changed = absl::TimeFromTimespec(info.st_ctim);
  // Each use of a shard sets its time to a whole second, which is no change.
  const bool renewed =
      path.extension() == ".shard" && info.st_mtim.tv_nsec == 0;
  std::string identity = absl::StrCat(
      bytes.size(), " ", info.st_ino, " ",
      renewed ? path.filename().string()
              : absl::StrCat(
                    absl::ToUnixNanos(changed), " ",
                    absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim))));
  for (size_t i = 0; i < kSampledBlocks; ++i) {
    identity += bytes.substr(bytes.size() / kSampledBlocks * i, kBlockBytes);
  }
  const Path memo = UserCacheFolder() / "traind" / "digests" / Digest(identity);
  if (absl::AbsDuration(absl::Now() - changed) < kClockTick) {
    absl::SleepFor(kClockTick);
  }
  // The memo only saves time, so a failure to write it is no error. The lock
  // has one of a job's ranks do the work.
  MakeFolders(memo.parent_path()).IgnoreError();
  const auto lock = File::Lock(memo.string() + ".lock", /*wait=*/true);
  if (auto known = ReadFile(memo); known.ok() && known->size() == 32) {
    // Retention goes by this time.
    utimensat(AT_FDCWD, memo.c_str(), nullptr, 0);
    return *known;
  }
  std::string digest = Digest(bytes);
  if (lock.ok()) WriteFileAtomically(memo, digest, 0600).IgnoreError();
  return digest;
}

}  // namespace traind

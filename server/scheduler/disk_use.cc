#include "server/scheduler/disk_use.h"

#include <sys/stat.h>

#include <cerrno>

#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"

namespace traind {

int64_t BytesBelow(const Path& path) {
  struct stat info;
  if (lstat(path.c_str(), &info) != 0) {
    ReadError(path, errno).IgnoreError();
    return 0;
  }
  if (!S_ISDIR(info.st_mode)) return info.st_size;
  int64_t bytes = 0;
  for (const Path& entry : ListFolder(path)) bytes += BytesBelow(entry);
  return bytes;
}

void MeasureDiskUse(v1::Job& job) {
  const OutputFolder output(job.output_dir());
  const DiskWatch watch;
  v1::Job measured;
  for (const Path& entry : output.Contents()) {
    const int64_t bytes = BytesBelow(entry);
    measured.set_disk_bytes(measured.disk_bytes() + bytes);
    if (entry == output.checkpoints()) measured.set_checkpoint_bytes(bytes);
  }
  if (DiskWatch::Check().ok()) CopyDiskUse(measured, job);
}

bool CopyDiskUse(const v1::Job& from, v1::Job& to) {
  const bool differs = from.disk_bytes() != to.disk_bytes() ||
                       from.checkpoint_bytes() != to.checkpoint_bytes();
  to.set_disk_bytes(from.disk_bytes());
  to.set_checkpoint_bytes(from.checkpoint_bytes());
  return differs;
}

}  // namespace traind

#ifndef SERVER_SCHEDULER_DISK_USE_H_
#define SERVER_SCHEDULER_DISK_USE_H_

#include <cstdint>

#include "common/fs/file.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Returns the size of a file, or of all files in a folder and below it. It
// follows no link, and leaves out what it cannot read, of which a DiskWatch
// learns.
int64_t BytesBelow(const Path& path);

// Sets the job's `disk_bytes` and `checkpoint_bytes` from its output folder.
// Only what a job writes there is counted. After an I/O error, both stay as
// they were.
void MeasureDiskUse(v1::Job& job);

// Copies those two fields. Returns true if that changed `to`.
bool CopyDiskUse(const v1::Job& from, v1::Job& to);

}  // namespace traind

#endif  // SERVER_SCHEDULER_DISK_USE_H_

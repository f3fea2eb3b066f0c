#ifndef COMMON_JOB_CHECKPOINT_SIZES_H_
#define COMMON_JOB_CHECKPOINT_SIZES_H_

#include "common/fs/file.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Returns true if each of the manifest's files has its size. It goes by the
// sizes because the checksums would take a read of terabytes. A DiskWatch
// learns of an I/O error.
bool HasAllFiles(const Path& checkpoint, const v1::Manifest& manifest);

}  // namespace traind

#endif  // COMMON_JOB_CHECKPOINT_SIZES_H_

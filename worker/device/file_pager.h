#ifndef WORKER_DEVICE_FILE_PAGER_H_
#define WORKER_DEVICE_FILE_PAGER_H_

#include <memory>

#include "common/fs/file.h"
#include "worker/device/pager.h"

namespace traind {

// Returns the CPU's pager. Its files are in `folder`, and have no name.
std::unique_ptr<Pager> MakeFilePager(const Path& folder);

}  // namespace traind

#endif  // WORKER_DEVICE_FILE_PAGER_H_

#ifndef COMMON_FS_BESIDE_THE_DATA_H_
#define COMMON_FS_BESIDE_THE_DATA_H_

#include "common/fs/file.h"

namespace traind {

// Returns true if a folder of data is read without this file or folder, which
// is hidden or describes the data. It looks only at the path's last part.
bool LiesBesideTheData(const Path& path);

}  // namespace traind

#endif  // COMMON_FS_BESIDE_THE_DATA_H_

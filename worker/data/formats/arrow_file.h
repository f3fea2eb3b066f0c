#ifndef WORKER_DATA_FORMATS_ARROW_FILE_H_
#define WORKER_DATA_FORMATS_ARROW_FILE_H_

#include <string_view>

#include "worker/data/formats/parquet.h"
#include "worker/data/formats/record.h"

namespace traind {

// Starts Arrow's file format, which is also known as Feather. Its stream
// format, which `save_to_disk` writes, has no magic bytes of its own.
inline constexpr std::string_view kArrowFileMagic{"ARROW1\0\0", 8};

// Works like SplitParquet, for either format of Arrow.
absl::Status SplitArrow(std::string_view contents, ColumnChooser choose,
                        JsonVisitor visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_ARROW_FILE_H_

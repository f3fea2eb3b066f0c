// For builds that must be small: Arrow's libraries take over 100 MB.

#include "worker/data/formats/arrow_file.h"
#include "worker/data/formats/parquet.h"

namespace traind {

absl::Status SplitParquet(std::string_view /*contents*/,
                          ColumnChooser /*choose*/, bool /*first_reader*/,
                          JsonVisitor /*visit*/) {
  return Failure("this build of traind leaves out Parquet; use JSON Lines");
}

absl::Status SplitArrow(std::string_view /*contents*/, ColumnChooser /*choose*/,
                        JsonVisitor /*visit*/) {
  return Failure("this build of traind leaves out Arrow; use JSON Lines");
}

}  // namespace traind

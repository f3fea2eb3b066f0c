// For builds that must be small: Arrow's libraries take over 100 MB.

#include "worker/data/formats/parquet.h"

namespace traind {

absl::Status SplitParquet(std::string_view /*contents*/,
                          ColumnChooser /*choose*/, JsonVisitor /*visit*/) {
  return Failure("this build of traind leaves out Parquet; use JSON Lines");
}

}  // namespace traind

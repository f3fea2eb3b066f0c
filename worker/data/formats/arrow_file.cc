#include "worker/data/formats/arrow_file.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>

#include <memory>
#include <vector>

#include "worker/data/formats/arrow_rows.h"

namespace traind {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr std::string_view kFormat = "Arrow";

// `next` returns null after the last batch. `share_read` tells how much of the
// file the batches so far take up.
absl::Status ReadBatches(const arrow::Schema& schema, size_t file_bytes,
                         absl::FunctionRef<arrow::Result<Batch>()> next,
                         absl::FunctionRef<double()> share_read,
                         ColumnChooser choose, JsonVisitor visit) {
  ASSIGN_OR_RETURN(
      ArrowRows rows,
      ArrowRows::Create(schema.field_names(), schema.metadata().get(), choose,
                        /*json_as_text=*/false));
  while (true) {
    const auto byte = static_cast<int64_t>(share_read() * file_bytes);
    ASSIGN_OR_RETURN(const Batch whole, FromArrow(next(), kFormat));
    if (whole == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Batch batch,
                     FromArrow(whole->SelectColumns(rows.read()), kFormat));
    // The arrays are the file's own bytes, so no offset in them is trusted.
    RETURN_IF_ERROR(FromArrow(batch->ValidateFull(), kFormat));
    RETURN_IF_ERROR(rows.Visit(*batch, byte, visit));
  }
}

}  // namespace

absl::Status SplitArrow(std::string_view contents, ColumnChooser choose,
                        JsonVisitor visit) {
  const auto input = std::make_shared<arrow::io::BufferReader>(
      std::make_shared<arrow::Buffer>(contents));
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  if (!contents.starts_with(kArrowFileMagic)) {
    ASSIGN_OR_RETURN(
        const auto stream,
        FromArrow(arrow::ipc::RecordBatchStreamReader::Open(input, options),
                  kFormat));
    return ReadBatches(
        *stream->schema(), contents.size(), [&] { return stream->Next(); },
        [&] { return 1.0 * input->Tell().ValueOr(0) / contents.size(); },
        choose, visit);
  }
  ASSIGN_OR_RETURN(
      const auto file,
      FromArrow(arrow::ipc::RecordBatchFileReader::Open(input, options),
                kFormat));
  const int count = file->num_record_batches();
  int done = 0;
  return ReadBatches(
      *file->schema(), contents.size(),
      [&] { return done < count ? file->ReadRecordBatch(done++) : Batch(); },
      [&] { return done / (count + 1.0); }, choose, visit);
}

}  // namespace traind

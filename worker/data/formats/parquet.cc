// Arrow sees only bytes in memory, so none of its file systems is ever started.

#include "worker/data/formats/parquet.h"

#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "worker/data/formats/arrow_rows.h"

namespace traind {
namespace {

constexpr std::string_view kFormat = "Parquet";
// Rows may be whole books.
constexpr int kBatchRows = 64;
constexpr int kBufferBytes = 1 << 20;

std::vector<std::string> NamesOf(const parquet::SchemaDescriptor& schema) {
  std::vector<std::string> names(schema.group_node()->field_count());
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = schema.group_node()->field(i)->name();
  }
  return names;
}

absl::StatusOr<std::vector<int>> LeavesUnder(
    const parquet::SchemaDescriptor& schema, const std::vector<int>& columns) {
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const int column =
        schema.group_node()->FieldIndex(*schema.GetColumnRoot(leaf));
    if (!std::ranges::binary_search(columns, column)) continue;
    if (schema.Column(leaf)->max_definition_level() > int{kMaxRecordDepth}) {
      return Failure("a column is nested over ", kMaxRecordDepth, " deep");
    }
    leaves.push_back(leaf);
  }
  return leaves;
}

absl::Status ReadRows(std::string_view contents, ColumnChooser choose,
                      bool first_reader, JsonVisitor visit) {
  parquet::ReaderProperties file_options;
  file_options.enable_buffered_stream();
  file_options.set_buffer_size(kBufferBytes);
  file_options.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties options(/*use_threads=*/false);
  options.set_batch_size(kBatchRows);
  options.set_pre_buffer(false);
  // This marks JSON as such even in a file that Arrow did not write.
  if (!first_reader) options.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  RETURN_IF_ERROR(
      FromArrow(builder.Open(std::make_shared<arrow::io::BufferReader>(
                                 std::make_shared<arrow::Buffer>(contents)),
                             file_options),
                kFormat));
  const auto metadata = builder.raw_reader()->metadata();
  const parquet::SchemaDescriptor& schema = *metadata->schema();
  ASSIGN_OR_RETURN(
      ArrowRows rows,
      ArrowRows::Create(
          NamesOf(schema),
          first_reader ? nullptr : metadata->key_value_metadata().get(), choose,
          first_reader));
  ASSIGN_OR_RETURN(const std::vector<int> leaves,
                   LeavesUnder(schema, rows.read()));
  ASSIGN_OR_RETURN(const auto file,
                   FromArrow(builder.properties(options)->Build(), kFormat));
  std::vector<int> groups(metadata->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  ASSIGN_OR_RETURN(
      const auto batches,
      FromArrow(file->GetRecordBatchReader(groups, leaves), kFormat));

  const double bytes_per_row = contents.size() / (metadata->num_rows() + 1.0);
  while (true) {
    ASSIGN_OR_RETURN(const auto batch, FromArrow(batches->Next(), kFormat));
    if (batch == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(FromArrow(batch->Validate(), kFormat));
    RETURN_IF_ERROR(rows.Visit(
        *batch, static_cast<int64_t>(rows.visited() * bytes_per_row), visit));
  }
}

}  // namespace

absl::Status SplitParquet(std::string_view contents, ColumnChooser choose,
                          bool first_reader, JsonVisitor visit) {
  try {
    return ReadRows(contents, choose, first_reader, visit);
  } catch (const parquet::ParquetException& error) {
    return FromArrow(arrow::Status::Invalid(error.what()), kFormat);
  }
}

}  // namespace traind

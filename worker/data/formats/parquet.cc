// Arrow sees only bytes in memory, so none of its file systems is ever started.

#include "worker/data/formats/parquet.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <numeric>
#include <string>
#include <vector>

#include "worker/data/formats/json_string.h"
#include "worker/data/formats/shapes.h"

namespace traind {
namespace {

using arrow::Type;

// Rows may be whole books.
constexpr int kBatchRows = 64;
constexpr int kBufferBytes = 1 << 20;

absl::Status Convert(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return Failure("not readable as Parquet: ", status.message());
}

template <typename T>
absl::StatusOr<T> Convert(arrow::Result<T> result) {
  RETURN_IF_ERROR(Convert(result.status()));
  return std::move(result).ValueUnsafe();
}

void AppendJson(const arrow::Array& array, int64_t row, std::string& out);

// Ends a list whose every entry has a comma after it.
void Close(char bracket, std::string& out) {
  if (out.ends_with(',')) out.pop_back();
  out += bracket;
}

template <typename List>
void AppendList(const arrow::Array& array, int64_t row, std::string& out) {
  const auto& list = static_cast<const List&>(array);
  out += '[';
  for (int64_t i = 0; i < list.value_length(row); ++i) {
    AppendJson(*list.values(), list.value_offset(row) + i, out);
    out += ',';
  }
  Close(']', out);
}

// All rows share one schema, so a null member is one that the row lacks.
void AppendStruct(const arrow::StructArray& array, int64_t row, bool keep_null,
                  std::string& out) {
  out += '{';
  for (int i = 0; i < array.num_fields(); ++i) {
    if (array.field(i)->IsNull(row) && !keep_null) continue;
    absl::StrAppend(&out, Quote(array.type()->field(i)->name()), ":");
    AppendJson(*array.field(i), row, out);
    out += ',';
  }
  Close('}', out);
}

void AppendMap(const arrow::MapArray& map, int64_t row, std::string& out) {
  out += '{';
  for (int64_t i = map.value_offset(row); i < map.value_offset(row + 1); ++i) {
    std::string key;
    AppendJson(*map.keys(), i, key);
    absl::StrAppend(&out, key.starts_with('"') ? key : Quote(key), ":");
    AppendJson(*map.items(), i, out);
    out += ',';
  }
  Close('}', out);
}

// Numbers and truth values as they are; dates and the like as text.
void AppendScalar(const arrow::Array& array, int64_t row, std::string& out) {
  const auto scalar = array.GetScalar(row);
  std::string text = scalar.ok() ? (*scalar)->ToString() : "null";
  const Type::type type = array.type_id();
  if (arrow::is_floating(type)) {
    // NaN is how pandas marks what is missing.
    if (text.ends_with("nan") || text.ends_with("inf")) text = "null";
    if (text.find_first_of(".en") == std::string::npos) text += ".0";
  }
  out += arrow::is_numeric(type) || type == Type::BOOL ? text : Quote(text);
}

void AppendJson(const arrow::Array& array, int64_t row, std::string& out) {
  if (array.IsNull(row)) {
    out += "null";
    return;
  }
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY:
      out += Quote(static_cast<const arrow::BinaryArray&>(array).GetView(row));
      return;
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      out += Quote(
          static_cast<const arrow::LargeBinaryArray&>(array).GetView(row));
      return;
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      out +=
          Quote(static_cast<const arrow::BinaryViewArray&>(array).GetView(row));
      return;
    case Type::LIST:
      return AppendList<arrow::ListArray>(array, row, out);
    case Type::LARGE_LIST:
      return AppendList<arrow::LargeListArray>(array, row, out);
    case Type::FIXED_SIZE_LIST:
      return AppendList<arrow::FixedSizeListArray>(array, row, out);
    case Type::STRUCT:
      return AppendStruct(static_cast<const arrow::StructArray&>(array), row,
                          /*keep_null=*/false, out);
    case Type::MAP:
      return AppendMap(static_cast<const arrow::MapArray&>(array), row, out);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return AppendJson(*coded.dictionary(), coded.GetValueIndex(row), out);
    }
    case Type::EXTENSION:
      return AppendJson(
          *static_cast<const arrow::ExtensionArray&>(array).storage(), row,
          out);
    default:
      return AppendScalar(array, row, out);
  }
}

// The leaves under the columns that will be read.
absl::StatusOr<std::vector<int>> ChooseLeaves(
    const parquet::SchemaDescriptor& schema, ColumnChooser choose) {
  std::vector<std::string> names(schema.group_node()->field_count());
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = schema.group_node()->field(i)->name();
  }
  ASSIGN_OR_RETURN(const v1::Columns columns, choose(names));
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (!ReadsKey(columns, schema.GetColumnRoot(leaf)->name())) continue;
    if (schema.Column(leaf)->max_definition_level() > int{kMaxRecordDepth}) {
      return Failure("a column is nested over ", kMaxRecordDepth, " deep");
    }
    leaves.push_back(leaf);
  }
  return leaves;
}

absl::Status ReadRows(std::string_view contents, ColumnChooser choose,
                      JsonVisitor visit) {
  parquet::ReaderProperties file_options;
  file_options.enable_buffered_stream();
  file_options.set_buffer_size(kBufferBytes);
  file_options.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties options(/*use_threads=*/false);
  options.set_batch_size(kBatchRows);
  options.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  RETURN_IF_ERROR(
      Convert(builder.Open(std::make_shared<arrow::io::BufferReader>(
                               std::make_shared<arrow::Buffer>(contents)),
                           file_options)));
  const auto metadata = builder.raw_reader()->metadata();
  ASSIGN_OR_RETURN(const std::vector<int> leaves,
                   ChooseLeaves(*metadata->schema(), choose));
  ASSIGN_OR_RETURN(const auto file,
                   Convert(builder.properties(options)->Build()));
  std::vector<int> groups(metadata->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  ASSIGN_OR_RETURN(const auto batches,
                   Convert(file->GetRecordBatchReader(groups, leaves)));

  const double bytes_per_row = contents.size() / (metadata->num_rows() + 1.0);
  int64_t number = 0;
  while (true) {
    ASSIGN_OR_RETURN(const auto batch, Convert(batches->Next()));
    if (batch == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(Convert(batch->Validate()));
    ASSIGN_OR_RETURN(const auto rows, Convert(batch->ToStructArray()));
    for (int64_t row = 0; row < rows->length(); ++row, ++number) {
      std::string json;
      AppendStruct(*rows, row, /*keep_null=*/true, json);
      RETURN_IF_ERROR(
          visit({number + 1, static_cast<int64_t>(number * bytes_per_row)},
                std::string_view(json)));
    }
  }
}

}  // namespace

absl::Status SplitParquet(std::string_view contents, ColumnChooser choose,
                          JsonVisitor visit) {
  try {
    return ReadRows(contents, choose, visit);
  } catch (const parquet::ParquetException& error) {
    return Convert(arrow::Status::Invalid(error.what()));
  }
}

}  // namespace traind

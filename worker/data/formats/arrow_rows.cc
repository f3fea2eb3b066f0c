#include "worker/data/formats/arrow_rows.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/ree_util.h>
#include <simdjson.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "common/base/text.h"
#include "worker/data/formats/json_string.h"
#include "worker/data/formats/shapes.h"

namespace traind {
namespace {

using arrow::Type;

// Returns the bytes of a value of any type of string or binary.
std::string_view BytesOf(const arrow::Array& array, int64_t row) {
  if (arrow::is_binary_view_like(array.type_id()))
    return static_cast<const arrow::BinaryViewArray&>(array).GetView(row);
  if (arrow::is_large_binary_like(array.type_id()))
    return static_cast<const arrow::LargeBinaryArray&>(array).GetView(row);
  return static_cast<const arrow::BinaryArray&>(array).GetView(row);
}

class JsonWriter {
 public:
  JsonWriter(bool json_as_text, std::string& out)
      : json_as_text_(json_as_text), out_(out) {}

  void Add(const arrow::Array& array, int64_t row) {
    if (array.IsNull(row)) {
      out_ += "null";
      return;
    }
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY:
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW:
        out_ += Quote(BytesOf(array, row));
        return;
      // Token ids and their masks are too many to go through AddScalar.
      case Type::INT8:
        return AddInteger<arrow::Int8Array>(array, row);
      case Type::UINT16:
        return AddInteger<arrow::UInt16Array>(array, row);
      case Type::INT32:
        return AddInteger<arrow::Int32Array>(array, row);
      case Type::UINT32:
        return AddInteger<arrow::UInt32Array>(array, row);
      case Type::INT64:
        return AddInteger<arrow::Int64Array>(array, row);
      case Type::LIST:
        return AddList<arrow::ListArray>(array, row);
      case Type::LARGE_LIST:
        return AddList<arrow::LargeListArray>(array, row);
      case Type::FIXED_SIZE_LIST:
        return AddList<arrow::FixedSizeListArray>(array, row);
      case Type::LIST_VIEW:
        return AddList<arrow::ListViewArray>(array, row);
      case Type::LARGE_LIST_VIEW:
        return AddList<arrow::LargeListViewArray>(array, row);
      case Type::STRUCT:
        return AddStruct(static_cast<const arrow::StructArray&>(array), row);
      case Type::MAP:
        return AddMap(static_cast<const arrow::MapArray&>(array), row);
      case Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return Add(*coded.dictionary(), coded.GetValueIndex(row));
      }
      case Type::RUN_END_ENCODED:
        return Add(
            *static_cast<const arrow::RunEndEncodedArray&>(array).values(),
            arrow::ree_util::FindPhysicalIndex(arrow::ArraySpan(*array.data()),
                                               row, array.offset()));
      case Type::EXTENSION:
        return AddExtension(static_cast<const arrow::ExtensionArray&>(array),
                            row);
      default:
        return AddScalar(array, row);
    }
  }

  // Ends a list whose every entry has a comma after it.
  void Close(char bracket) {
    if (out_.ends_with(',')) out_.pop_back();
    out_ += bracket;
  }

 private:
  template <typename Integers>
  void AddInteger(const arrow::Array& array, int64_t row) {
    absl::StrAppend(&out_,
                    int64_t{static_cast<const Integers&>(array).Value(row)});
  }

  template <typename List>
  void AddList(const arrow::Array& array, int64_t row) {
    const auto& list = static_cast<const List&>(array);
    out_ += '[';
    for (int64_t i = 0; i < list.value_length(row); ++i) {
      Add(*list.values(), list.value_offset(row) + i);
      out_ += ',';
    }
    Close(']');
  }

  // All rows share one schema, so a null member is one that the row lacks.
  void AddStruct(const arrow::StructArray& array, int64_t row) {
    out_ += '{';
    for (int i = 0; i < array.num_fields(); ++i) {
      if (array.field(i)->IsNull(row)) continue;
      absl::StrAppend(&out_, Quote(array.type()->field(i)->name()), ":");
      Add(*array.field(i), row);
      out_ += ',';
    }
    Close('}');
  }

  void AddMap(const arrow::MapArray& map, int64_t row) {
    out_ += '{';
    for (int64_t i = map.value_offset(row); i < map.value_offset(row + 1);
         ++i) {
      std::string key;
      JsonWriter(json_as_text_, key).Add(*map.keys(), i);
      absl::StrAppend(&out_, key.starts_with('"') ? key : Quote(key), ":");
      Add(*map.items(), i);
      out_ += ',';
    }
    Close('}');
  }

  void AddExtension(const arrow::ExtensionArray& array, int64_t row) {
    const arrow::Array& storage = *array.storage();
    const std::string name = array.extension_type()->extension_name();
    if (name == "arrow.bool8" && !json_as_text_) {
      const bool set = static_cast<const arrow::Int8Array&>(storage).Value(row);
      out_ += set ? "true" : "false";
      return;
    }
    if (name == "arrow.json" && !json_as_text_) {
      // What is not JSON stays a string, so that it cannot break the row.
      const std::string_view json = BytesOf(storage, row);
      if (parser_.parse(json.data(), json.size()).error() ==
          simdjson::SUCCESS) {
        out_ += json;
        return;
      }
    }
    Add(storage, row);
  }

  // Numbers and truth values stay as they are. Dates and the like become text.
  void AddScalar(const arrow::Array& array, int64_t row) {
    const auto scalar = array.GetScalar(row);
    std::string text = scalar.ok() ? (*scalar)->ToString() : "null";
    const Type::type type = array.type_id();
    if (arrow::is_floating(type)) {
      // NaN is how pandas marks what is missing.
      if (text.ends_with("nan") || text.ends_with("inf")) text = "null";
      if (text.find_first_of(".en") == std::string::npos) text += ".0";
    }
    out_ += arrow::is_numeric(type) || type == Type::BOOL ? text : Quote(text);
  }

  const bool json_as_text_;
  std::string& out_;
  simdjson::dom::parser parser_{kMaxRecordBytes};
};

// The `datasets` library stores a ClassLabel as a number, and lists the names
// in the metadata.
std::vector<std::string> ClassesOf(const arrow::KeyValueMetadata* metadata,
                                   const std::string& column) {
  std::vector<std::string> classes;
  if (metadata == nullptr) return classes;
  simdjson::dom::parser parser;
  simdjson::dom::array names;
  const std::string json = metadata->Get("huggingface").ValueOr("");
  if (parser.parse(json)["info"]["features"][column]["names"].get(names))
    return classes;
  for (const simdjson::dom::element name : names)
    classes.push_back(simdjson::to_string(name));
  return classes;
}

}  // namespace

absl::Status FromArrow(const arrow::Status& status, std::string_view format) {
  if (status.ok()) return absl::OkStatus();
  return Failure("not readable as ", format, ": ", Printable(status.message()));
}

absl::StatusOr<ArrowRows> ArrowRows::Create(
    const std::vector<std::string>& names,
    const arrow::KeyValueMetadata* metadata, ColumnChooser choose,
    bool json_as_text) {
  ASSIGN_OR_RETURN(const std::vector<std::string> chosen, choose(names));
  ArrowRows rows;
  rows.json_as_text_ = json_as_text;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (std::ranges::count(chosen, names[i]) == 0) continue;
    rows.read_.push_back(i);
    rows.keys_.push_back(Quote(names[i]));
    rows.classes_.push_back(ClassesOf(metadata, names[i]));
  }
  return rows;
}

absl::Status ArrowRows::Visit(const arrow::RecordBatch& batch, int64_t byte,
                              JsonVisitor visit) {
  if (batch.num_columns() != std::ssize(read_))
    return Failure("a column has no values to read");
  const arrow::ArrayVector& arrays = batch.columns();
  std::string json;
  JsonWriter writer(json_as_text_, json);
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    json = "{";
    for (size_t column = 0; column < keys_.size(); ++column) {
      absl::StrAppend(&json, keys_[column], ":");
      const size_t start = json.size();
      writer.Add(*arrays[column], row);
      const std::vector<std::string>& classes = classes_[column];
      if (size_t number; !classes.empty() &&
                         absl::SimpleAtoi(json.substr(start), &number) &&
                         number < classes.size())
        json.replace(start, std::string::npos, classes[number]);
      json += ',';
    }
    writer.Close('}');
    RETURN_IF_ERROR(visit({++visited_, byte}, std::string_view(json)));
  }
  return absl::OkStatus();
}

}  // namespace traind

#include "worker/data/formats/row_templates.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "worker/data/formats/json_string.h"
#include "worker/data/formats/lines.h"
#include "worker/jinja/json.h"

namespace traind {
namespace {

using jinja::Value;

// This variable has every column, whatever its name.
constexpr char kRow[] = "row";
constexpr size_t kMostSuggested = 40;

// Holds a column as a template gets it: a text, or else JSON.
struct Cell {
  std::string_view name;
  std::optional<std::string_view> text;
  std::string json;
};

// A table has a list or an object inside a text. It stays a text unless the
// template looks into it.
Cell CellOf(std::string_view name, dom::element value, bool is_container,
            const Reading& reading) {
  const std::optional<std::string_view> text = StringOf(value);
  if (!text) return {name, std::nullopt, ToJson(value)};
  if (is_container) {
    if (const Unwrapped inner(value, reading); inner.list() || inner.object())
      return {name, std::nullopt, ToJson(*inner.value())};
  }
  return {name, text};
}

// Unlike Find, this takes a null for a value.
std::optional<dom::element> ColumnOf(dom::object row, std::string_view name) {
  std::optional<dom::element> exact, loose;
  for (const auto [key, value] : row) {
    if (key == name) exact = value;
    if (SameKey(key, name)) loose = value;
  }
  return exact ? exact : loose;
}

bool IsVariableName(std::string_view name) {
  return std::ranges::all_of(
      name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::Status NoSuchColumn(std::string_view key, std::string_view name,
                          std::vector<std::string> columns) {
  const auto alike = std::ranges::find(columns, Squeeze(name), Squeeze);
  std::string advice;
  if (alike != columns.end() && !IsVariableName(*alike)) {
    advice = absl::StrCat("write row[", Quote(*alike), "]");
  } else {
    columns.resize(std::min(columns.size(), kMostSuggested));
    for (std::string& column : columns)
      column.resize(std::min(column.size(), kMostSuggested));
    advice = columns.empty() ? "it is empty" : SuggestFrom(name, columns);
  }
  return Failure("`", key, "` reads ", Quoted(name),
                 ", and the record has no such column; ", advice);
}

}  // namespace

absl::StatusOr<RowTemplates> RowTemplates::Parse(const v1::SourceSpec& source) {
  RowTemplates templates;
  const auto add = [&](std::string_view key, std::string_view column,
                       const std::string& text) {
    if (text.empty()) return absl::OkStatus();
    const absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(text);
    if (!parsed.ok()) return BadSpec(key, ": ", parsed.status().message());
    templates.templates_.push_back(
        {key, column, *parsed, parsed->FindInputs(kRow)});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add("prompt", kMadePrompt, source.prompt()));
  RETURN_IF_ERROR(add("response", kMadeResponse, source.response()));
  return templates;
}

TemplatedKeys RowTemplates::Keys() const {
  TemplatedKeys keys;
  for (const Entry& entry : templates_) {
    keys.all |= entry.inputs.whole_mapping;
    for (const jinja::Input& input : entry.inputs.named)
      keys.named.push_back(input.name);
  }
  return keys;
}

v1::Columns RowTemplates::AddMadeColumns(v1::Columns columns) const {
  for (const Entry& entry : templates_) {
    *(entry.column == kMadePrompt ? columns.mutable_prompt()
                                  : columns.mutable_response()) = entry.column;
  }
  return columns;
}

absl::Status RowTemplates::CheckHeader(
    const std::vector<std::string>& names) const {
  const TemplatedKeys keys = Keys();
  if (std::ranges::any_of(
          names, [&](const std::string& name) { return keys.Names(name); }))
    return absl::OkStatus();
  for (const Entry& entry : templates_) {
    if (!entry.inputs.named.empty() && !entry.inputs.whole_mapping)
      return NoSuchColumn(entry.key, entry.inputs.named[0].name, names);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> RowTemplates::Render(
    dom::object row, const std::vector<std::string>& schema,
    Reading& reading) const {
  std::vector<std::string> members;
  for (const Entry& entry : templates_) {
    ASSIGN_OR_RETURN(const std::string text,
                     RenderOne(entry, row, schema, reading));
    if (IsBlank(text)) return Failure("`", entry.key, "` gives an empty text");
    members.push_back(absl::StrCat(Quote(entry.column), ":", Quote(text)));
  }
  return absl::StrCat("{", absl::StrJoin(members, ","), "}");
}

absl::StatusOr<std::string> RowTemplates::RenderOne(
    const Entry& entry, dom::object row, const std::vector<std::string>& schema,
    Reading& reading) const {
  std::vector<Cell> named, all;
  std::vector<std::string_view> absent;
  for (const jinja::Input& input : entry.inputs.named) {
    if (const std::optional<dom::element> value = ColumnOf(row, input.name)) {
      named.push_back(CellOf(input.name, *value, input.is_container, reading));
    } else {
      absent.push_back(input.name);
    }
  }
  if (entry.inputs.whole_mapping) {
    for (const auto [key, value] : row)
      all.push_back(CellOf(key, value, /*is_container=*/false, reading));
  }
  const auto lacks = [&](std::string_view name) {
    std::vector<std::string> columns = schema;
    for (const auto [key, value] : row) {
      if (schema.empty()) columns.emplace_back(key);
    }
    return NoSuchColumn(entry.key, name, std::move(columns));
  };

  jinja::RenderOptions options{.strict = true};
  for (const std::vector<Cell>* cells : {&named, &all}) {
    for (const Cell& cell : *cells)
      options.input_bytes += cell.text.value_or(cell.json).size();
  }
  const auto variables = [&](jinja::Context& context) {
    const auto dict_of = [&](const std::vector<Cell>& cells) {
      const Value dict = jinja::NewDict(context);
      for (const Cell& cell : cells) {
        jinja::Set(context, dict, Value::String(cell.name),
                   cell.text ? Value::String(*cell.text)
                             : jinja::FromJson(context, cell.json));
      }
      return dict;
    };
    const Value dict = dict_of(named);
    jinja::Set(context, dict, Value::String(kRow),
               dict_of(entry.inputs.whole_mapping ? all : named));
    return dict;
  };
  absl::StatusOr<jinja::Rendering> made =
      entry.source.Render(variables, options);
  if (!made.ok()) {
    for (const std::string_view name : absent) {
      if (absl::StrContains(made.status().message(),
                            absl::StrCat("'", name, "' is undefined")))
        return lacks(name);
    }
    return Annotate(made.status(), absl::StrCat("`", entry.key, "` fails"));
  }
  if (named.empty() && all.empty()) {
    // Defaults alone would make the same prompt of any record.
    if (!absent.empty() && entry.column == kMadePrompt) return lacks(absent[0]);
    if (absent.empty()) {
      reading.Remark(absl::StrCat(
          "gets the same `", entry.key,
          "` in every record; to read a column, write it as {{ NAME }}"));
    }
  }
  if (made->has_container) {
    reading.Remark(absl::StrCat(
        "has a list or an object that `", entry.key,
        "` writes as Python prints it; add the filter `tojson` or `join`"));
  }
  return std::move(made->text);
}

absl::StatusOr<std::string> JsonTextOf(dom::element value) {
  static const auto& dumps = *new auto(jinja::Template::Parse("{{v|tojson}}"));
  const std::string json = ToJson(value);
  const auto variables = [&](jinja::Context& context) {
    const Value dict = jinja::NewDict(context);
    jinja::Set(context, dict, Value::String("v"),
               jinja::FromJson(context, json));
    return dict;
  };
  absl::StatusOr<jinja::Rendering> made =
      dumps->Render(variables, {.input_bytes = json.size()});
  if (!made.ok())
    return Failure("the answer has no JSON text: ", made.status().message());
  return std::move(made->text);
}

}  // namespace traind

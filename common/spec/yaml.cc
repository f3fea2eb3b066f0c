#include "common/spec/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

// Aliases can make a short text expand without bound, or refer to itself.
constexpr int kMaxValues = 100000;
constexpr size_t kMaxKeyLength = 200;

std::optional<double> AsNumber(const YAML::Node& node) {
  double number;
  if (node.IsScalar() &&
      absl::SimpleAtod(absl::StrReplaceAll(node.Scalar(), {{"_", ""}}),
                       &number) &&
      std::isfinite(number)) {
    return number;
  }
  return std::nullopt;
}

// Takes 1e6 and 1_000_000 too.
std::optional<int64_t> AsInteger(const YAML::Node& node) {
  int64_t integer;
  if (node.IsScalar() && absl::SimpleAtoi(node.Scalar(), &integer)) {
    return integer;
  }
  const std::optional<double> number = AsNumber(node);
  if (number && *number == std::floor(*number) && std::abs(*number) < 0x1p53) {
    return static_cast<int64_t>(*number);
  }
  return std::nullopt;
}

bool IsQuoted(const YAML::Node& node) { return node.Tag() == "!"; }

// Fills a message from a YAML tree. Each `key` is the node's dotted path.
class Reader {
 public:
  // Nodes in `overridden` come from the command line and have no line.
  Reader(std::string_view origin, const std::vector<std::string>& overridden)
      : origin_(origin), overridden_(overridden) {}

  absl::Status ReadMessage(const YAML::Node& node, const std::string& key,
                           pb::Message& message) {
    if (++values_ > kMaxValues || key.size() > kMaxKeyLength) {
      return BadSpec(origin_, ": the spec is too large or nested too deeply");
    }
    if (auto* value = pb::DynamicCastMessage<pb::Value>(&message)) {
      return ReadValue(node, key, *value);
    }
    if (!node.IsMap()) return Expected(node, key, "keys with values");
    auto* open_ended = pb::DynamicCastMessage<pb::Struct>(&message);
    std::set<std::string> seen;
    for (const auto& entry : node) {
      const std::string& name = entry.first.Scalar();
      const std::string child =
          key.empty() ? name : absl::StrCat(key, ".", name);
      if (!seen.insert(name).second) {
        return Error(entry.first, child, "the key is given twice");
      }
      if (open_ended != nullptr) {
        RETURN_IF_ERROR(ReadMessage(entry.second, child,
                                    (*open_ended->mutable_fields())[name]));
        continue;
      }
      const Field* field = message.GetDescriptor()->FindFieldByName(name);
      if (field == nullptr) return UnknownKey(entry.first, child, message);
      RETURN_IF_ERROR(ReadField(entry.second, child, field, message));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadField(const YAML::Node& node, const std::string& key,
                         const Field* field, pb::Message& message) {
    if (node.IsNull()) return absl::OkStatus();
    if (!field->is_repeated()) return ReadOne(node, key, field, message);
    // One word stands for a list of it.
    if (node.IsScalar() && field->cpp_type() == Field::CPPTYPE_STRING)
      return ReadOne(node, key, field, message);
    if (!node.IsSequence()) return Expected(node, key, "a list");
    for (size_t i = 0; i < node.size(); ++i) {
      RETURN_IF_ERROR(
          ReadOne(node[i], absl::StrCat(key, "[", i, "]"), field, message));
    }
    return absl::OkStatus();
  }

  // Sets the field, or adds to it. No list is of 64-bit integers or flags.
  absl::Status ReadOne(const YAML::Node& node, const std::string& key,
                       const Field* field, pb::Message& message) {
    const pb::Reflection& fields = *message.GetReflection();
    switch (field->cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return ReadMessage(node, key,
                           field->is_repeated()
                               ? *fields.AddMessage(&message, field)
                               : *fields.MutableMessage(&message, field));
      case Field::CPPTYPE_STRING:
        if (!node.IsScalar()) return Expected(node, key, "text");
        if (Printable(node.Scalar()) != node.Scalar()) {
          return Expected(node, key, "UTF-8 text without control characters");
        }
        if (field->is_repeated()) {
          fields.AddString(&message, field, node.Scalar());
        } else {
          fields.SetString(&message, field, node.Scalar());
        }
        break;
      case Field::CPPTYPE_BOOL: {
        bool flag;
        if (!YAML::convert<bool>::decode(node, flag)) {
          return Expected(node, key, "true or false");
        }
        fields.SetBool(&message, field, flag);
        break;
      }
      case Field::CPPTYPE_DOUBLE: {
        const std::optional<double> number = AsNumber(node);
        if (!number) return Expected(node, key, "a number");
        if (field->is_repeated()) {
          fields.AddDouble(&message, field, *number);
        } else {
          fields.SetDouble(&message, field, *number);
        }
        break;
      }
      default: {
        const std::optional<int64_t> integer = AsInteger(node);
        if (!integer) return Expected(node, key, "a whole number");
        if (field->cpp_type() == Field::CPPTYPE_INT64) {
          fields.SetInt64(&message, field, *integer);
        } else if (!std::in_range<int32_t>(*integer)) {
          return Expected(node, key, "a smaller number");
        } else if (field->is_repeated()) {
          fields.AddInt32(&message, field, *integer);
        } else {
          fields.SetInt32(&message, field, *integer);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadValue(const YAML::Node& node, const std::string& key,
                         pb::Value& value) {
    bool flag;
    if (node.IsMap()) {
      return ReadMessage(node, key, *value.mutable_struct_value());
    }
    if (node.IsSequence()) {
      return ReadField(node, key, pb::ListValue::descriptor()->field(0),
                       *value.mutable_list_value());
    }
    if (node.IsNull()) {
      value.set_null_value(pb::NULL_VALUE);
    } else if (!IsQuoted(node) && AsNumber(node)) {
      value.set_number_value(*AsNumber(node));
    } else if (!IsQuoted(node) && YAML::convert<bool>::decode(node, flag)) {
      value.set_bool_value(flag);
    } else {
      value.set_string_value(Printable(node.Scalar()));
    }
    return absl::OkStatus();
  }

  absl::Status UnknownKey(const YAML::Node& name, const std::string& key,
                          const pb::Message& message) const {
    std::vector<std::string> known(message.GetDescriptor()->field_count());
    for (size_t i = 0; i < known.size(); ++i) {
      known[i] = message.GetDescriptor()->field(i)->name();
    }
    return Error(name, key,
                 "unknown key; " + SuggestFrom(name.Scalar(), known));
  }

  absl::Status Expected(const YAML::Node& node, const std::string& key,
                        std::string_view what) const {
    return Error(node, key,
                 absl::StrCat("expected ", what,
                              node.IsScalar() ? absl::StrCat(", found '",
                                                             node.Scalar(), "'")
                                              : ""));
  }

  absl::Status Error(const YAML::Node& node, const std::string& key,
                     std::string_view message) const {
    const bool from_flag =
        node.Mark().is_null() ||
        std::ranges::any_of(overridden_, [&](const std::string& prefix) {
          return key == prefix || key.starts_with(prefix + ".") ||
                 key.starts_with(prefix + "[");
        });
    return BadSpec(from_flag
                       ? "--set "
                       : absl::StrCat(origin_, ":", node.Mark().line + 1, ": "),
                   key, key.empty() ? "" : ": ", message);
  }

  std::string_view origin_;
  const std::vector<std::string>& overridden_;
  int values_ = 0;
};

// Returns the key that was set, spelt as Reader spells it.
absl::StatusOr<std::string> ApplyOverride(const std::string& assignment,
                                          const YAML::Node& root) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    return BadSpec("--set ", assignment, ": expected dotted.key=value");
  }
  const std::vector<std::string> parts = absl::StrSplit(
      assignment.substr(0, equals), absl::ByAnyChar(".[]"), absl::SkipEmpty());
  YAML::Node node = root;
  std::string key;
  for (const std::string& part : parts) {
    size_t index;
    if (node.IsScalar()) {
      return BadSpec("--set ", assignment, ": ", key, " has no keys under it");
    }
    if (!node.IsMap() && absl::SimpleAtoi(part, &index)) {
      if (index > node.size()) {
        return BadSpec("--set ", assignment, ": ", key, " has only ",
                       node.size(), " entries");
      }
      node.reset(node[index]);
      absl::StrAppend(&key, "[", index, "]");
    } else if (node.IsSequence()) {
      return BadSpec("--set ", assignment, ": ", key,
                     " is a list; name an entry, as in ", key, "[0]");
    } else {
      node.reset(node[part]);
      absl::StrAppend(&key, key.empty() ? "" : ".", part);
    }
  }
  try {
    node = YAML::Load(assignment.substr(equals + 1));
  } catch (const YAML::Exception& error) {
    return BadSpec("--set ", assignment, ": ", error.msg);
  }
  return key;
}

// The parser's own messages do not name these.
std::string_view GuessFault(std::string_view text) {
  if (absl::StrContains(text, "\n\t")) return "; indent with spaces, not tabs";
  if (absl::StrContains(text, "```")) return "; remove the Markdown fence";
  if (absl::StrContains(text, "\u00A0"))
    return "; the file has a no-break space";
  return "";
}

// Writes parsed JSON in block style, without the fields that are not set.
void Emit(const YAML::Node& node, bool keep_empty, YAML::Emitter& out) {
  if (node.IsMap()) {
    out << YAML::BeginMap;
    for (const auto& entry : node) {
      const YAML::Node& value = entry.second;
      const bool empty =
          value.IsScalar() ? value.Scalar().empty() : value.size() == 0;
      if (empty && !keep_empty) continue;
      out << YAML::Key << entry.first.Scalar() << YAML::Value;
      Emit(value, keep_empty || entry.first.Scalar() == "config", out);
    }
    out << YAML::EndMap;
  } else if (node.IsSequence()) {
    out << YAML::BeginSeq;
    for (const YAML::Node& entry : node) Emit(entry, keep_empty, out);
    out << YAML::EndSeq;
  } else if (node.IsNull()) {
    out << YAML::Null;
  } else {
    bool flag;
    if (IsQuoted(node) &&
        (AsNumber(node) || YAML::convert<bool>::decode(node, flag))) {
      out << YAML::DoubleQuoted;
    }
    out << node.Scalar();
  }
}

}  // namespace

absl::StatusOr<v1::JobSpec> ParseSpec(
    const std::string& text, std::string_view origin,
    const std::vector<std::string>& overrides) {
  v1::JobSpec spec;
  RETURN_IF_ERROR(ParseYaml(text, origin, spec, overrides));
  return spec;
}

absl::Status ParseYaml(const std::string& text, std::string_view origin,
                       pb::Message& message,
                       const std::vector<std::string>& overrides) {
  const std::string unix_text =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(unix_text);
    std::erase_if(documents, [](const YAML::Node& n) { return n.IsNull(); });
    if (documents.size() != 1) {
      return BadSpec(origin, ": expected one YAML document, found ",
                     documents.size());
    }
    std::vector<std::string> overridden;
    for (const std::string& assignment : overrides) {
      ASSIGN_OR_RETURN(overridden.emplace_back(),
                       ApplyOverride(assignment, documents[0]));
    }
    return Reader(origin, overridden).ReadMessage(documents[0], "", message);
  } catch (const YAML::Exception& error) {
    return BadSpec(origin, ":", error.mark.line + 1, ": ", error.msg,
                   GuessFault(unix_text));
  }
}

std::string FormatSpec(const v1::JobSpec& spec) {
  YAML::Emitter out;
  Emit(YAML::Load(ToJson(spec)), /*keep_empty=*/false, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace traind

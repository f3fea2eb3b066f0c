#include "common/spec/yaml.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/spec/follow_ons.h"
#include "common/spec/key_hints.h"
#include "common/spec/reading.h"
#include "common/spec/yaml_scalars.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

// Aliases can make a short text expand without bound, or refer to itself.
constexpr int kMaxValues = 100000;
constexpr size_t kMaxKeyLength = 200;

// Text for the model may also have tabs and carriage returns.
bool IsFitFor(const Field& field, std::string text) {
  constexpr std::string_view kForTheModel[] = {
      "system", "prompt", "response", "prefix", "suffix", "sample_prompts"};
  if (std::ranges::count(kForTheModel, field.name()) > 0)
    absl::StrReplaceAll({{"\t", ""}, {"\r", ""}}, &text);
  return Printable(text) == text;
}

// Fills a message from a YAML tree. Each `key` is the node's dotted path.
class Reader {
 public:
  // Nodes in `overridden` come from the command line and have no line.
  Reader(const std::vector<std::string>& overridden, SpecReading& reading)
      : overridden_(overridden), reading_(reading) {}

  // Returns true if the reader gave up, so that the message is of no use.
  bool too_large() const { return too_large_; }

  void ReadMessage(const YAML::Node& node, const std::string& key,
                   pb::Message& message) {
    if (!Count(key)) return;
    if (auto* value = pb::DynamicCastMessage<pb::Value>(&message)) {
      ReadValue(node, key, *value);
      return;
    }
    const pb::Descriptor& type = *message.GetDescriptor();
    if (!node.IsMap()) {
      Expected(node, key, "keys with values",
               node.IsScalar() ? HintForWord(type, key, node.Scalar()) : "");
      return;
    }
    auto* open_ended = pb::DynamicCastMessage<pb::Struct>(&message);
    std::set<std::string> seen;
    for (const auto& entry : node) {
      if (!Count(key)) return;
      const std::string& name = entry.first.Scalar();
      const std::string child =
          key.empty() ? name : absl::StrCat(key, ".", name);
      if (!seen.insert(name).second) {
        Fault(entry.first, child, "the key is given twice", child);
      } else if (open_ended != nullptr) {
        ReadMessage(entry.second, child, (*open_ended->mutable_fields())[name]);
      } else if (const Field* field = type.FindFieldByName(name)) {
        if (entry.second.IsNull()) continue;
        reading_.lines[child] = LineOf(entry.first, child);
        ReadField(entry.second, child, field, message);
      } else if (!IsFull()) {
        const KeyHint hint = HintForKey(type, key, name);
        Fault(entry.first, child, "unknown key; " + hint.text, hint.meant);
      }
    }
  }

 private:
  bool Count(const std::string& key) {
    too_large_ |= ++values_ > kMaxValues || key.size() > kMaxKeyLength;
    return !too_large_;
  }

  bool IsFull() const { return reading_.faults.size() > kMostErrors; }

  void ReadField(const YAML::Node& node, const std::string& key,
                 const Field* field, pb::Message& message) {
    // One word stands for a list of it.
    if (!field->is_repeated() ||
        (node.IsScalar() && field->cpp_type() == Field::CPPTYPE_STRING)) {
      ReadOne(node, key, field, message);
    } else if (!node.IsSequence()) {
      Expected(node, key, "a list");
    } else {
      for (size_t i = 0; i < node.size() && !too_large_; ++i) {
        const std::string entry = absl::StrCat(key, "[", i, "]");
        if (field->cpp_type() == Field::CPPTYPE_MESSAGE)
          reading_.lines[entry] = LineOf(node[i], entry);
        ReadOne(node[i], entry, field, message);
      }
    }
  }

  // Sets the field, or adds to it. No list is of 64-bit integers or flags.
  void ReadOne(const YAML::Node& node, const std::string& key,
               const Field* field, pb::Message& message) {
    const pb::Reflection& fields = *message.GetReflection();
    const bool list = field->is_repeated();
    switch (field->cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        ReadMessage(node, key,
                    list ? *fields.AddMessage(&message, field)
                         : *fields.MutableMessage(&message, field));
        break;
      case Field::CPPTYPE_STRING:
        if (!node.IsScalar()) {
          Expected(node, key, "text");
        } else if (!IsFitFor(*field, node.Scalar())) {
          Expected(node, key, "UTF-8 text without control characters");
        } else if (list) {
          fields.AddString(&message, field, node.Scalar());
        } else {
          fields.SetString(&message, field, node.Scalar());
        }
        break;
      case Field::CPPTYPE_BOOL:
        if (const std::optional<bool> flag = AsFlag(node)) {
          fields.SetBool(&message, field, *flag);
        } else {
          Expected(node, key, "true or false");
        }
        break;
      case Field::CPPTYPE_DOUBLE:
        if (const std::optional<double> number = AsNumber(node); !number) {
          Expected(node, key, "a number");
        } else if (list) {
          fields.AddDouble(&message, field, *number);
        } else {
          fields.SetDouble(&message, field, *number);
        }
        break;
      default:
        if (const std::optional<int64_t> integer = AsInteger(node); !integer) {
          Expected(node, key, "a whole number",
                   key == "checkpoint.keep"
                       ? "checkpoint.keep_all: true keeps them all"
                       : "");
        } else if (field->cpp_type() == Field::CPPTYPE_INT64) {
          fields.SetInt64(&message, field, *integer);
        } else if (!std::in_range<int32_t>(*integer)) {
          Expected(node, key, "a smaller number");
        } else if (list) {
          fields.AddInt32(&message, field, *integer);
        } else {
          fields.SetInt32(&message, field, *integer);
        }
    }
  }

  void ReadValue(const YAML::Node& node, const std::string& key,
                 pb::Value& value) {
    if (node.IsMap()) {
      ReadMessage(node, key, *value.mutable_struct_value());
    } else if (node.IsSequence()) {
      ReadField(node, key, pb::ListValue::descriptor()->field(0),
                *value.mutable_list_value());
    } else if (node.IsNull()) {
      value.set_null_value(pb::NULL_VALUE);
    } else if (const auto number = AsNumber(node); number && !IsQuoted(node)) {
      value.set_number_value(*number);
    } else if (const auto flag = AsFlag(node); flag && !IsQuoted(node)) {
      value.set_bool_value(*flag);
    } else {
      value.set_string_value(IsUtf8(node.Scalar()) ? node.Scalar()
                                                   : Printable(node.Scalar()));
    }
  }

  void Expected(const YAML::Node& node, const std::string& key,
                std::string_view what, std::string_view hint = "") {
    Fault(node, key,
          absl::StrCat("expected ", what,
                       node.IsScalar()
                           ? absl::StrCat(", found '", node.Scalar(), "'")
                           : "",
                       hint.empty() ? "" : "; ", hint),
          key);
  }

  int LineOf(const YAML::Node& node, const std::string& key) const {
    const bool from_flag =
        node.Mark().is_null() ||
        std::ranges::any_of(overridden_, [&](const std::string& section) {
          return IsUnderKey(key, section);
        });
    return from_flag ? 0 : node.Mark().line + 1;
  }

  void Fault(const YAML::Node& node, const std::string& key,
             std::string_view message, const std::string& lost_key) {
    if (IsFull()) return;
    const int line = LineOf(node, key);
    reading_.faults.push_back(
        {absl::StrCat(line == 0
                          ? "--set "
                          : absl::StrCat(reading_.origin, ":", line, ": "),
                      key, key.empty() ? "" : ": ", message),
         lost_key});
  }

  const std::vector<std::string>& overridden_;
  SpecReading& reading_;
  int values_ = 0;
  bool too_large_ = false;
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

}  // namespace

absl::StatusOr<SpecReading> ReadYaml(
    const std::string& text, std::string_view origin, pb::Message& message,
    const std::vector<std::string>& overrides) {
  ASSIGN_OR_RETURN(const YAML::Node root, LoadDocument(text, origin));
  SpecReading reading;
  reading.origin = origin;
  try {
    std::vector<std::string> overridden;
    for (const std::string& assignment : overrides) {
      absl::StatusOr<std::string> key = ApplyOverride(assignment, root);
      if (key.ok()) {
        overridden.push_back(*std::move(key));
      } else {
        reading.faults.push_back({std::string(key.status().message()),
                                  assignment.substr(0, assignment.find('='))});
      }
    }
    Reader reader(overridden, reading);
    reader.ReadMessage(root, "", message);
    if (reader.too_large())
      return BadSpec(origin, ": the spec is too large or nested too deeply");
  } catch (const YAML::Exception& error) {
    return BadSpec(origin, ":", error.mark.line + 1, ": ", error.msg);
  }
  if (!root.IsMap() && !reading.faults.empty())
    return reading.ErrorsWith(absl::OkStatus());
  return reading;
}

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
  ASSIGN_OR_RETURN(const SpecReading reading,
                   ReadYaml(text, origin, message, overrides));
  return reading.ErrorsWith(absl::OkStatus());
}

}  // namespace traind

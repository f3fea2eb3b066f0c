#include "worker/data/shard_notes.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "google/protobuf/text_format.h"
#include "worker/hub/json_file.h"

namespace traind {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin, file, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardNote, origin, text, count)

namespace {

using google::protobuf::TextFormat;

constexpr size_t kMaxCauses = 10;
constexpr std::string_view kAssumedEncoding = "is not UTF-8, and was read as ";

}  // namespace

std::string Origin::In(const std::vector<Path>& files) const {
  const std::string path = files.at(file);
  return line == 0 ? path : absl::StrCat(path, ":", line);
}

absl::StatusOr<ShardNotes> ShardNotes::Parse(std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(text, "a shard's notes"));
  ShardNotes notes{.has_records = json.at("has_records"),
                   .has_templated_preferences =
                       json.value("has_templated_preferences", false),
                   .bad_records = json.at("bad_records"),
                   .blank_records = json.value("blank_records", int64_t{0}),
                   .marked_records = json.value("marked_records", int64_t{0}),
                   .faults = json.at("faults"),
                   .remarks = json.at("remarks")};
  if (!TextFormat::ParseFromString(json.at("columns").get<std::string>(),
                                   &notes.columns)) {
    return Failure("a shard's columns are damaged");
  }
  return notes;
}

std::string ShardNotes::Serialize() const {
  std::string keys;
  std::ignore = TextFormat::PrintToString(columns, &keys);
  return Json{{"columns", keys},
              {"has_records", has_records},
              {"has_templated_preferences", has_templated_preferences},
              {"bad_records", bad_records},
              {"blank_records", blank_records},
              {"marked_records", marked_records},
              {"faults", faults},
              {"remarks", remarks}}
      .dump();
}

void ShardNotes::AddFault(Origin origin, const absl::Status& fault) {
  ++bad_records;
  const std::string text = Printable(fault.message());
  const auto known = std::ranges::find(faults, text, &ShardNote::text);
  if (known != faults.end()) {
    ++known->count;
  } else if (faults.size() < kMaxCauses) {
    faults.push_back({origin, text});
  }
}

void ShardNotes::AddRemark(Origin origin, std::string text) {
  text = Printable(text);
  const auto known = std::ranges::find(remarks, text, &ShardNote::text);
  if (known != remarks.end()) {
    ++known->count;
  } else {
    remarks.push_back({origin, std::move(text)});
  }
}

std::string ShardNotes::DescribeFaults(const std::vector<Path>& files) const {
  std::string line;
  int64_t others = bad_records;
  for (const ShardNote& fault : faults) {
    absl::StrAppend(&line, line.empty() ? "" : " | ", fault.origin.In(files),
                    ": ", fault.text);
    if (fault.count > 1)
      absl::StrAppend(&line, " (and ", fault.count - 1, " more)");
    others -= fault.count;
  }
  if (others > 0) absl::StrAppend(&line, " | ", others, " of other causes");
  return line;
}

void ShardNotes::AddAssumedEncoding(int32_t file, std::string_view encoding) {
  remarks.push_back({{file, 0}, absl::StrCat(kAssumedEncoding, encoding)});
}

std::vector<std::string> ShardNotes::DescribeRemarks(
    const std::vector<Path>& files) const {
  std::vector<std::string> lines;
  for (const ShardNote& remark : remarks) {
    const std::string others =
        remark.count > 1 ? absl::StrCat(" (and ", remark.count - 1, " more)")
                         : "";
    lines.push_back(
        absl::StrCat(remark.origin.In(files), others, " ", remark.text));
    // The advice is not stored, so that it also shows for a shard that a
    // version without the key has cached.
    if (remark.text.starts_with(kAssumedEncoding))
      lines.back() += "; if that is wrong, set the source's `encoding`";
  }
  return lines;
}

}  // namespace traind

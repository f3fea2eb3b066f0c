#include "worker/hub/hub_tree.h"

#include <utility>

namespace traind {
namespace {

constexpr int kFormatVersion = 1;

}  // namespace

std::optional<HubTree> HubTree::Read(const Path& path) {
  absl::StatusOr<Json> json = ReadJsonObject(path);
  if (!json.ok() || Member(*json, "format_version") != kFormatVersion ||
      !Member(*json, "files").is_object())
    return std::nullopt;
  HubTree tree;
  tree.files_ = std::move((*json)["files"]);
  return tree;
}

std::string HubTree::Serialize() const {
  return Json{{"format_version", kFormatVersion}, {"files", files_}}.dump();
}

absl::Status HubTree::AddPage(std::string_view text) {
  const Json page = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!page.is_array()) return Failure("the hub's list of files is not a list");
  for (const Json& entry : page) {
    const Json& path = Member(entry, "path");
    if (!path.is_string())
      return Failure("the hub's list of files has an entry without a path");
    if (Member(entry, "type") == "directory") continue;
    Json& file = files_[path.get<std::string>()] = Json::object();
    const auto keep = [&](const char* key, const Json& value) {
      const bool given = value.is_string() || value.is_number();
      if (given) file[key] = value;
      has_details_ &= given;
    };
    keep("size", Member(entry, "size"));
    keep("blob_id", Member(entry, "oid"));
    if (const Json& lfs = Member(entry, "lfs"); !lfs.is_null()) {
      keep("lfs_sha256", Member(lfs, "oid"));
      keep("lfs_size", Member(lfs, "size"));
    }
    if (const Json& xet = Member(entry, "xetHash"); !xet.is_null())
      keep("xet_hash", xet);
  }
  return absl::OkStatus();
}

Names HubTree::names() const {
  Names names;
  names.reserve(files_.size());
  for (const auto& file : files_.items()) names.push_back(file.key());
  return names;
}

}  // namespace traind

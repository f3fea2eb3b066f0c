#include "server/upkeep/moved_files.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/fs/folders.h"
#include "common/job/kept_inputs.h"
#include "common/job/manifest.h"
#include "common/spec/saved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

using Change = absl::FunctionRef<void(std::string&)>;

// These functions return true if they have changed something.
bool ChangePath(std::string& path, Change change) {
  const std::string before = path;
  change(path);
  return path != before;
}

bool ChangeSpec(v1::JobSpec& spec, Change change) {
  bool changed = false;
  for (const SpecPath& path : PathsOf(spec))
    changed |= ChangePath(*path.value, change);
  return changed;
}

bool ChangeManifest(v1::Manifest& manifest, Change change) {
  bool changed = ChangeSpec(*manifest.mutable_spec(), change);
  changed |= ChangeSpec(*manifest.mutable_submitted_spec(), change);
  for (auto* history : {manifest.mutable_seen(), manifest.mutable_seen_before(),
                        manifest.mutable_inherited()}) {
    for (v1::SeenSource& seen : *history) {
      v1::JobSpec spec;
      *spec.mutable_data()->add_train() = seen.source();
      if (!ChangeSpec(spec, change)) continue;
      *seen.mutable_source() = spec.data().train(0);
      changed = true;
    }
  }
  return changed;
}

// Returns an empty text for a file that is absent.
absl::StatusOr<std::string> ReadIfPresent(const Path& path) {
  absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) return "";
  return text;
}

std::optional<std::string> ChangeAdapterConfig(const std::string& text,
                                               Change change) {
  auto config = nlohmann::ordered_json::parse(text, nullptr, false);
  const auto base = config.find("base_model_name_or_path");
  if (base == config.end() || !base->is_string() ||
      !ChangePath(base->get_ref<std::string&>(), change))
    return std::nullopt;
  return config.dump(2) + "\n";
}

uint32_t Checksum(std::string_view text) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(text));
}

// Changes a manifest, and the adapter's config whose checksum it may hold. The
// config comes last, so that it is still known to need its change after a
// crash.
absl::Status ChangeModel(const Path& manifest_folder, const Path& adapter,
                         Change change) {
  const Path config = adapter / kAdapterConfigFile;
  ASSIGN_OR_RETURN(const std::string old_text, ReadIfPresent(config));
  const std::optional<std::string> text = ChangeAdapterConfig(old_text, change);

  absl::StatusOr<v1::Manifest> manifest = ReadManifest(manifest_folder);
  if (!absl::IsDataLoss(manifest.status())) {
    RETURN_IF_ERROR(manifest.status());
    bool changed = ChangeManifest(*manifest, change);
    for (v1::Manifest::File& file : *manifest->mutable_files()) {
      if (!text || file.name() != kAdapterConfigFile ||
          file.crc32c() != Checksum(old_text))
        continue;
      file.set_bytes(std::ssize(*text));
      file.set_crc32c(Checksum(*text));
      changed = true;
    }
    if (changed) RETURN_IF_ERROR(WriteManifest(*manifest, manifest_folder));
  }
  return text ? WriteFileAtomically(config, *text) : absl::OkStatus();
}

// The copies of earlier jobs' results hold paths too, and the index finds the
// copy of a base by the path that an adapter names.
absl::Status ChangeKeptInputs(const OutputFolder& output, Change change) {
  for (const Path& copy : ListFolder(output.kept_inputs())) {
    std::error_code ignored;
    if (!IsFolder(copy) || std::filesystem::is_symlink(copy, ignored)) continue;
    RETURN_IF_ERROR(ChangeModel(copy, copy, change));
    RETURN_IF_ERROR(ChangePathsInFiles(OutputFolder(copy), change));
  }
  ASSIGN_OR_RETURN(const KeptIndex before, ReadKeptIndex(output));
  KeptIndex index;
  for (const auto& [key, copy] : before) {
    std::string path = key;
    if (path.starts_with('/')) change(path);
    index[path] = copy;
  }
  if (index == before) return absl::OkStatus();
  return WriteFileAtomically(KeptIndexFile(output), FormatKeptIndex(index));
}

}  // namespace

absl::Status ChangePathsInFiles(const OutputFolder& output, Change change) {
  RETURN_IF_ERROR(ChangeKeptInputs(output, change));
  for (const Path& checkpoint : output.ListCheckpoints())
    RETURN_IF_ERROR(ChangeModel(checkpoint, checkpoint, change));
  RETURN_IF_ERROR(ChangeModel(output.root(), output.adapter(), change));
  ASSIGN_OR_RETURN(const std::string text, ReadIfPresent(output.spec()));
  absl::StatusOr<v1::JobSpec> spec = ParseSpec(text, output.spec().string());
  if (!spec.ok() || !ChangeSpec(*spec, change)) return absl::OkStatus();
  return WriteFileAtomically(
      output.spec(), absl::StrCat(FormatSpec(*spec), RecordOfDefaults(text)));
}

}  // namespace traind

#include "common/job/manifest.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "common/base/proto_json.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/spec/changes.h"
#include "common/spec/training_defaults.h"

namespace traind {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::string_view kZeros = "00000000";

// `text` has the zeros in place of its checksum.
std::string Checksum(std::string_view text) {
  return absl::StrCat(absl::Hex(
      static_cast<uint32_t>(absl::ComputeCrc32c(text)), absl::kZeroPad8));
}

absl::Status Damaged(std::string_view why) {
  return absl::DataLossError(absl::StrCat(kManifestFile, " ", why));
}

}  // namespace

absl::Status WriteManifest(v1::Manifest manifest, const Path& checkpoint) {
  manifest.set_crc32c(kZeros);
  manifest.set_format_version(kFormatVersion);
  std::string text = ToJson(manifest, /*indent=*/true) + "\n";
  text.replace(text.find(kZeros), kZeros.size(), Checksum(text));
  return WriteFileAtomically(checkpoint / kManifestFile, text);
}

absl::StatusOr<v1::Manifest> ReadManifest(const Path& checkpoint) {
  absl::StatusOr<std::string> text = ReadFile(checkpoint / kManifestFile);
  if (absl::IsNotFound(text.status())) return Damaged("is missing");
  RETURN_IF_ERROR(text.status());
  v1::Manifest manifest;
  if (!FromJson(*text, manifest).ok()) return Damaged("is not valid JSON");
  // Before the checksum, which a later format may take differently.
  if (manifest.format_version() > kFormatVersion) {
    return Failure(checkpoint.string(), " has the checkpoint format version ",
                   manifest.format_version(), ", and this traind reads up to ",
                   kFormatVersion);
  }
  const size_t at = text->find(manifest.crc32c());
  if (at == std::string::npos ||
      Checksum(text->replace(at, kZeros.size(), kZeros)) != manifest.crc32c() ||
      !std::ranges::all_of(manifest.files(), IsSafeRelativeName,
                           &v1::Manifest::File::name)) {
    return Damaged("fails its checksum");
  }
  return manifest;
}

absl::StatusOr<std::optional<v1::Manifest>> ReadNewestManifest(
    const OutputFolder& output) {
  const DiskWatch watch;
  for (const Path& checkpoint : output.ListCheckpoints()) {
    absl::StatusOr<v1::Manifest> manifest = ReadManifest(checkpoint);
    if (!absl::IsDataLoss(manifest.status())) return manifest;
  }
  RETURN_IF_ERROR(DiskWatch::Check());
  return std::nullopt;
}

v1::Summary ReadSummary(const OutputFolder& output) {
  v1::Summary summary;
  FromJson(ReadFile(output.summary()).value_or("{}"), summary).IgnoreError();
  return summary;
}

absl::Status CheckResumable(const v1::JobSpec& spec,
                            const v1::Manifest& manifest) {
  // A change has recorded the keys that the job's author left open, too.
  v1::JobSpec asked = spec;
  if (!manifest.changes().empty()) FillSavedDefaults(manifest.spec(), asked);
  // A key may be as it was submitted, or as spec.yaml has it.
  std::vector<std::string> keys =
      TrainingChanges(manifest.submitted_spec(), asked);
  const std::vector<std::string> filled =
      TrainingChanges(manifest.spec(), asked);
  std::erase_if(keys, [&](const std::string& key) {
    return std::ranges::count(filled, key) == 0;
  });
  if (keys.empty()) return absl::OkStatus();
  const bool resume_can = std::ranges::all_of(keys, [](std::string_view key) {
    return key == "trainer.epochs" || key == "trainer.learning_rate" ||
           key.starts_with("trainer.train_") ||
           key.starts_with("trainer.schedule.");
  });
  return BadSpec(
      "the output folder holds a job whose spec differs in ",
      absl::StrJoin(keys, ", "),
      resume_can ? "; use `trainctl resume FOLDER --set KEY=VALUE` to go on "
                   "with another length, rate or schedule, or run a new job "
                   "with another --output-dir"
                 : "; run a new job with another --output-dir, or change only "
                   "resources, checkpoint, eval, output, paging or source "
                   "weights, and with `trainctl resume --set` the length, the "
                   "rate or the schedule");
}

}  // namespace traind

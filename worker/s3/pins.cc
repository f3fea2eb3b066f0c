#include "worker/s3/pins.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/job/output_folder.h"
#include "common/job/path_rules.h"
#include "common/spec/urls.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {
namespace {

// Maps the URLs of one job's objects to their pins.
using Pins = std::map<std::string, v1::PinnedObject>;

struct PinTable {
  static PinTable Of(const v1::Manifest& manifest) {
    PinTable table;
    for (v1::PinnedObject pin : manifest.pinned_objects()) {
      std::string_view url = pin.url();
      std::string job;
      if (absl::ConsumePrefix(&url, "job:")) {
        job = url.substr(0, url.find(' '));
        url.remove_prefix(std::min(job.size() + 1, url.size()));
      }
      pin.set_url(std::string(url));
      (job.empty() ? table.own : table.earlier[job])[pin.url()] = pin;
    }
    return table;
  }

  void Record(v1::Manifest& manifest) const {
    manifest.clear_pinned_objects();
    for (const auto& [url, pin] : own) *manifest.add_pinned_objects() = pin;
    for (const auto& [job, pins] : earlier) {
      for (const auto& [url, pin] : pins) {
        v1::PinnedObject& added = *manifest.add_pinned_objects() = pin;
        added.set_url(absl::StrCat("job:", job, " ", url));
      }
    }
  }

  Pins own;
  // The keys are the ids of jobs.
  std::map<std::string, Pins> earlier;
};

struct ProcessPins {
  static ProcessPins& Get() {
    static absl::NoDestructor<ProcessPins> pins;
    return *pins;
  }

  absl::Mutex mutex;
  PinTable table ABSL_GUARDED_BY(mutex);
  bool fixed ABSL_GUARDED_BY(mutex) = false;
  std::optional<v1::PathRules> rules ABSL_GUARDED_BY(mutex);
};

thread_local const EarlierJobPins* replayed_job = nullptr;

class LiveCatalog : public Catalog {
 public:
  explicit LiveCatalog(S3Bucket& bucket) : bucket_(bucket) {}

  absl::StatusOr<S3Object> Head(const std::string& key) override {
    return bucket_.Head(key, "");
  }
  absl::StatusOr<Names> List(const std::string& prefix, bool deep) override {
    return bucket_.List(prefix, deep);
  }

 private:
  S3Bucket& bucket_;
};

class PinnedCatalog : public Catalog {
 public:
  PinnedCatalog(const S3Url& url, const Pins& pins)
      : root_(absl::StrCat("s3://", url.bucket, "/")), pins_(pins) {}

  absl::StatusOr<S3Object> Head(const std::string& key) override {
    const auto found = pins_.find(root_ + key);
    if (found == pins_.end()) return absl::NotFoundError("it is not pinned");
    const v1::PinnedObject& pin = found->second;
    return S3Object{key, pin.version_id(), pin.etag(), pin.bytes()};
  }
  absl::StatusOr<Names> List(const std::string& prefix, bool deep) override {
    const std::string start = root_ + prefix;
    Names keys;
    for (auto pin = pins_.lower_bound(start);
         pin != pins_.end() && pin->first.starts_with(start); ++pin) {
      if (deep || pin->first.find('/', start.size()) == std::string::npos)
        keys.push_back(pin->first.substr(root_.size()));
    }
    return keys;
  }

 private:
  const std::string root_;
  const Pins& pins_;
};

absl::StatusOr<S3Selection> Select(Catalog&& catalog, const S3Url& url,
                                   bool is_model) {
  return is_model ? SelectModel(catalog, url) : SelectData(catalog, url);
}

absl::StatusOr<S3Selection> SelectCurrent(S3Bucket& bucket, const S3Url& url,
                                          bool is_model) {
  ASSIGN_OR_RETURN(S3Selection selection,
                   Select(LiveCatalog(bucket), url, is_model));
  if (!selection.unusable.empty()) {
    bucket.notify()(absl::StrCat(
        "Warning: leaving out objects of ", url.text(),
        " whose names cannot be stored: ", ListSome(selection.unusable)));
  }
  return selection;
}

// An object that is pinned already keeps its version.
void AddPins(const S3Bucket& bucket, const S3Selection& selection, Pins& pins) {
  for (const auto& [name, object] : selection.objects) {
    v1::PinnedObject pin;
    pin.set_url(bucket.Url(object.key));
    pin.set_version_id(object.version_id);
    pin.set_etag(object.etag);
    pin.set_bytes(object.bytes);
    pins.try_emplace(pin.url(), pin);
  }
}

// Returns the URL that the reader of this input opens, and whether it opens it
// as a model. A tokenizer.json is read with the files beside it.
absl::StatusOr<std::pair<S3Url, bool>> OpenedAs(const SpecPath& input) {
  ASSIGN_OR_RETURN(S3Url url, S3Url::Parse(*input.value));
  const Path key = url.key;
  if (input.kind != SpecPath::Kind::kTokenizer || key.extension() != ".json")
    return std::pair(url, input.kind != SpecPath::Kind::kData);
  const bool with_folder = key.filename() == "tokenizer.json";
  if (with_folder) url.key = key.parent_path();
  return std::pair(url, with_folder);
}

// Adds the input's objects, except any that would join one of the `older` ones.
absl::Status PinInput(const SpecPath& input, const std::vector<SpecPath>& older,
                      const S3Bucket::Notify& notify, Pins& pins) {
  ASSIGN_OR_RETURN(const auto opened, OpenedAs(input));
  const auto& [url, is_model] = opened;
  ASSIGN_OR_RETURN(const auto bucket, S3Bucket::Open(url.bucket, notify));
  ASSIGN_OR_RETURN(const S3Selection current,
                   SelectCurrent(*bucket, url, is_model));
  Pins added;
  AddPins(*bucket, current, added);
  std::erase_if(added,
                [&](const auto& pin) { return pins.contains(pin.first); });
  for (const SpecPath& old : older) {
    if (old.kind != SpecPath::Kind::kData) continue;
    ASSIGN_OR_RETURN(const S3Url source, S3Url::Parse(*old.value));
    ASSIGN_OR_RETURN(const S3Selection joined,
                     Select(PinnedCatalog(source, added), source, false));
    if (joined.objects.empty()) continue;
    return BadSpec("has objects that ", old.key,
                   " did not have at the job's start, and would now read; move "
                   "them elsewhere");
  }
  pins.merge(added);
  return absl::OkStatus();
}

// A template in a model's folder is pinned without the model.
bool IsWholeModel(const S3Selection& selection) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{kConfigFile, kAdapterConfigFile,
                                         kManifestFile, "tokenizer.json"},
      [&](const char* name) { return selection.objects.contains(name); });
}

}  // namespace

bool ReadsFromS3(v1::JobSpec spec) { return !S3InputsOf(spec).empty(); }

absl::StatusOr<v1::Manifest> ChoosePins(v1::JobSpec spec,
                                        const v1::Manifest* checkpoint,
                                        const S3Bucket::Notify& notify) {
  PinTable table;
  v1::JobSpec saved;
  if (checkpoint != nullptr) {
    table = PinTable::Of(*checkpoint);
    saved = checkpoint->spec();
  }
  const std::vector<SpecPath> older = S3InputsOf(saved);
  std::set<std::pair<std::string, SpecPath::Kind>> known;
  for (const SpecPath& old : older) known.emplace(*old.value, old.kind);
  for (const SpecPath& input : S3InputsOf(spec)) {
    if (!known.emplace(*input.value, input.kind).second) continue;
    RETURN_IF_ERROR(
        Annotate(PinInput(input, older, notify, table.own), input.key));
  }
  v1::Manifest manifest;
  table.Record(manifest);
  return manifest;
}

void UsePins(const v1::Manifest& manifest, const v1::PathRules* rules) {
  ProcessPins& process = ProcessPins::Get();
  const absl::MutexLock lock(process.mutex);
  process.table = PinTable::Of(manifest);
  process.fixed = true;
  process.rules = rules != nullptr ? std::optional(*rules) : std::nullopt;
}

void InheritPins(const v1::Manifest& ancestor) {
  PinTable theirs = PinTable::Of(ancestor);
  // A source has the id of the run that last recorded it.
  for (const v1::SeenSource& seen : ancestor.seen()) {
    v1::JobSpec spec;
    *spec.mutable_data()->add_train() = seen.source();
    if (ReadsFromS3(std::move(spec)))
      theirs.earlier.try_emplace(seen.job_id(), theirs.own);
  }
  ProcessPins& process = ProcessPins::Get();
  const absl::MutexLock lock(process.mutex);
  process.table.earlier.merge(theirs.earlier);
}

void RecordPins(v1::Manifest& manifest) {
  ProcessPins& process = ProcessPins::Get();
  const absl::MutexLock lock(process.mutex);
  process.table.Record(manifest);
}

absl::StatusOr<S3Selection> SelectPinned(S3Bucket& bucket, const S3Url& url,
                                         bool is_model) {
  ProcessPins& process = ProcessPins::Get();
  const absl::MutexLock lock(process.mutex);
  // Anyone can write a manifest, so its URLs are checked like a spec's.
  if (process.rules) RETURN_IF_ERROR(CheckUrl(*process.rules, url.text()));
  const Pins* pins = process.fixed ? &process.table.own : nullptr;
  if (replayed_job != nullptr) {
    const auto theirs = process.table.earlier.find(replayed_job->job_id());
    pins = theirs != process.table.earlier.end() ? &theirs->second : nullptr;
  }
  S3Selection selection;
  if (pins != nullptr) {
    ASSIGN_OR_RETURN(selection,
                     Select(PinnedCatalog(url, *pins), url, is_model));
  }
  if (pins == nullptr || (is_model && !IsWholeModel(selection))) {
    ASSIGN_OR_RETURN(selection, SelectCurrent(bucket, url, is_model));
    if (pins != nullptr) AddPins(bucket, selection, process.table.own);
  }
  // The two files of a pair lie beside the URL that names them.
  for (const auto& [name, object] : selection.objects) {
    if (process.rules)
      RETURN_IF_ERROR(CheckUrl(*process.rules, bucket.Url(object.key)));
  }
  return selection;
}

EarlierJobPins::EarlierJobPins(std::string job_id)
    : job_id_(std::move(job_id)) {
  replayed_job = this;
}

EarlierJobPins::~EarlierJobPins() { replayed_job = nullptr; }

}  // namespace traind

#include "worker/data/inheritance.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/spec/choices.h"
#include "common/spec/prompt_keys.h"
#include "common/spec/spec.h"
#include "common/spec/task_spec.h"
#include "google/protobuf/util/field_mask_util.h"
#include "google/protobuf/util/message_differencer.h"
#include "worker/data/formats/files.h"
#include "worker/data/source_files.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Keys = std::span<const std::string_view>;

// A few bad records at the start must not decide how a file is read.
constexpr int kRecordsTried = 20;

constexpr std::string_view kShapeKeys[] = {"prompt", "response", "columns"};
constexpr std::string_view kSystemKeys[] = {"system"};
constexpr std::string_view kTemplateKeys[] = {"template", "roles"};
constexpr std::string_view kKwargsKeys[] = {"chat_template_kwargs"};
constexpr std::string_view kDateKeys[] = {"template_date"};
constexpr std::string_view kTrainOnKeys[] = {"train_on"};
// Each group is inherited whole. A task takes only the first.
constexpr Keys kChatGroups[] = {kSystemKeys, kTemplateKeys, kKwargsKeys,
                                kDateKeys, kTrainOnKeys};

bool Same(const v1::SourceSpec& a, const v1::SourceSpec& b) {
  return pb::util::MessageDifferencer::Equals(a, b);
}

bool IsEmpty(const v1::SourceSpec& source) {
  return source.ByteSizeLong() == 0;
}

v1::SourceSpec Only(Keys keys, v1::SourceSpec source) {
  pb::FieldMask mask;
  for (const std::string_view key : keys) mask.add_paths(key);
  pb::util::FieldMaskUtil::TrimMessage(mask, &source);
  return source;
}

// Leaves out what only spells out a default, so that it is no disagreement.
v1::SourceSpec Offered(Keys keys, const v1::SourceSpec& given) {
  v1::SourceSpec offer = Only(keys, given);
  if (offer.system().empty()) offer.clear_system();
  if (TrainOnOf(offer) == TrainOn::kResponse) offer.clear_train_on();
  return offer;
}

// Appends the names of the keys that `after` has otherwise than `before`.
void AddChanges(Keys keys, const v1::SourceSpec& before,
                const v1::SourceSpec& after, std::vector<std::string>& names) {
  for (const std::string_view& key : keys) {
    if (!Same(Only({&key, 1}, before), Only({&key, 1}, after)))
      names.push_back(absl::StrCat("`", key, "`"));
  }
}

bool NamesWholeRecord(const v1::Columns& columns) {
  return !columns.messages().empty() || !columns.text().empty() ||
         !columns.input_ids().empty();
}

bool NamesAnswer(const v1::Columns& columns) {
  return !columns.response().empty() || !columns.chosen().empty();
}

// Returns `heir`, with the donor's shape where it has none.
v1::SourceSpec Overlay(const v1::SourceSpec& donor, v1::SourceSpec heir) {
  const v1::Columns own = heir.columns();
  const bool asks = !heir.prompt().empty() || !own.prompt().empty();
  const bool answers = !heir.response().empty() || NamesAnswer(own);
  // A pair's answers may hold their prompt.
  if (NamesWholeRecord(own) || !own.chosen().empty() || (asks && answers))
    return heir;
  v1::Columns columns = donor.columns();
  if ((asks || answers) && NamesWholeRecord(columns)) return heir;
  if (asks) {
    columns.clear_prompt();
    columns.clear_input();
  } else {
    heir.set_prompt(donor.prompt());
  }
  if (answers) {
    columns.clear_response();
    columns.clear_chosen();
    columns.clear_rejected();
  } else {
    heir.set_response(donor.response());
  }
  if (!own.ignore().empty()) columns.clear_ignore();
  columns.MergeFrom(own);
  if (columns.ByteSizeLong() > 0) *heir.mutable_columns() = std::move(columns);
  return heir;
}

// Returns the donor's shape as far as a reader with this purpose can use it.
v1::SourceSpec Adapted(const v1::SourceSpec& donor, Purpose purpose) {
  v1::SourceSpec shape = Only(kShapeKeys, donor);
  if (purpose == Purpose::kPairs || purpose == Purpose::kPreferences)
    return shape;
  v1::Columns& columns = *shape.mutable_columns();
  if (!columns.chosen().empty()) {
    const bool asks = !shape.prompt().empty() || !columns.prompt().empty();
    if (columns.messages().empty())
      *(asks ? columns.mutable_response() : columns.mutable_messages()) =
          columns.chosen();
    columns.add_ignore(columns.rejected());
  }
  columns.clear_chosen();
  columns.clear_rejected();
  columns.clear_label();
  if (purpose != Purpose::kExamples) columns.clear_reasoning();
  if (purpose == Purpose::kChoices) columns.clear_messages();
  if (purpose == Purpose::kPrompts) {
    if (!columns.response().empty()) columns.add_ignore(columns.response());
    columns.clear_response();
    shape.clear_response();
  }
  return shape;
}

v1::SourceSpec KeysOf(const v1::TaskSpec& task) {
  v1::SourceSpec keys = SourceOf(task);
  if (!task.system().empty()) keys.set_system(task.system());
  return keys;
}

// Decides what one held-out set or task inherits.
class Heir {
 public:
  Heir(std::string key, Donors donors, std::span<const Keys> groups,
       bool needs_chats, v1::SourceSpec& keys)
      : key_(std::move(key)),
        donors_(donors),
        groups_(groups),
        needs_chats_(needs_chats),
        own_(keys),
        keys_(keys) {}

  // Returns true if some donor has a key that might be passed on.
  bool HasOffers() const {
    return std::ranges::any_of(donors_.given, [&](const v1::SourceSpec& given) {
      return !Same(Overlay(given, own_), own_) ||
             std::ranges::any_of(groups_, [&](Keys group) {
               return IsOpen(group) && !IsEmpty(Offered(group, given));
             });
    });
  }

  void TakeAgain(const v1::SourceSpec& saved) {
    const auto offers = [&](Keys group) {
      return std::ranges::any_of(donors_.given, [&](const auto& given) {
        return !IsEmpty(Offered(group, given));
      });
    };
    if (offers(kShapeKeys)) {
      keys_.clear_columns();
      keys_.MergeFrom(Only(kShapeKeys, saved));
    }
    for (const Keys group : groups_) {
      if (IsOpen(group) && offers(group))
        keys_.MergeFrom(Offered(group, saved));
    }
  }

  void Take(const RecordProbe& file, const Notify& notify) {
    std::vector<int> chosen = TakeShape(file, notify);
    // The file's reader will say what is wrong with it.
    const absl::StatusOr<bool> converses = file.Try(keys_);
    if (!misfit_.empty() &&
        (!converses.ok() || (file.has_columns() && misfit_has_template_)))
      notify(misfit_);
    if (converses.value_or(false)) {
      chosen = Closest(chosen);
      for (const Keys group : groups_) TakeGroup(group, chosen, notify);
    }
    std::vector<std::string> names;
    AddChanges(kShapeKeys, own_, keys_, names);
    for (const Keys group : groups_) AddChanges(group, own_, keys_, names);
    if (names.empty()) return;
    notify(absl::StrCat("Notice: ", key_, " inherits ",
                        absl::StrJoin(names, ", "), " from ", NamesOf(chosen)));
  }

 private:
  bool IsOpen(Keys group) const { return IsEmpty(Only(group, own_)); }

  std::string NamesOf(const std::vector<int>& donors) const {
    return absl::StrJoin(donors, ", ", [&](std::string* out, int i) {
      *out += donors_.loaded[i].name();
    });
  }

  // Returns the donors of conversations that have the very shape which the set
  // names itself, or else those among `alike`, or else all.
  std::vector<int> Closest(const std::vector<int>& alike) const {
    const v1::SourceSpec own = Only(kShapeKeys, own_);
    std::vector<int> same, similar, all;
    for (int i = 0; i < donors_.loaded.size(); ++i) {
      if (!Converses(donors_.loaded[i])) continue;
      all.push_back(i);
      if (std::ranges::count(alike, i) > 0) similar.push_back(i);
      if (!IsEmpty(own) && Same(own, Only(kShapeKeys, donors_.given[i])))
        same.push_back(i);
    }
    return !same.empty() ? same : !similar.empty() ? similar : all;
  }

  void TellOfDisagreement(std::string_view what, const std::vector<int>& donors,
                          const Notify& notify) const {
    notify(absl::StrCat("Notice: ", key_, " inherits no ", what, ", as ",
                        NamesOf(donors), " differ in that; give it its own"));
  }

  // Returns the donors whose records are like the file's.
  std::vector<int> TakeShape(const RecordProbe& file, const Notify& notify) {
    std::vector<int> alike;
    std::vector<v1::SourceSpec> shapes;
    std::string warning;
    for (int i = 0; i < donors_.given.size(); ++i) {
      const v1::SourceSpec& loaded = donors_.loaded[i];
      if (!Converses(loaded) && (needs_chats_ || !loaded.has_columns()))
        continue;
      const v1::SourceSpec& given = donors_.given[i];
      v1::SourceSpec shape = own_;
      const absl::StatusOr<std::string> fits = InheritShape(given, file, shape);
      if (!fits.ok()) {
        misfit_has_template_ |=
            !given.prompt().empty() || !given.response().empty();
        if (misfit_.empty()) {
          misfit_ = absl::StrCat("Notice: ", key_, " is not read like ",
                                 loaded.name(), ": ", fits.status().message());
        }
        continue;
      }
      // A donor that names no shape must have had the file's detected one.
      v1::SourceSpec detected = own_;
      if (Same(shape, own_) && !InheritShape(loaded, file, detected).ok())
        continue;
      if (warning.empty()) warning = *fits;
      alike.push_back(i);
      shapes.push_back(std::move(shape));
    }
    if (alike.empty()) return alike;
    misfit_.clear();
    if (std::ranges::all_of(shapes, [&](const auto& shape) {
          return Same(shape, shapes[0]);
        })) {
      keys_ = shapes[0];
      if (!warning.empty())
        notify(absl::StrCat("Warning: ", key_, " ", warning,
                            "; give it its own `response`"));
    } else {
      TellOfDisagreement("`prompt`, `response` or `columns`", alike, notify);
    }
    return alike;
  }

  void TakeGroup(Keys group, const std::vector<int>& donors,
                 const Notify& notify) {
    if (donors.empty() || !IsOpen(group)) return;
    const v1::SourceSpec offer = Offered(group, donors_.given[donors[0]]);
    if (std::ranges::all_of(donors, [&](int i) {
          return Same(Offered(group, donors_.given[i]), offer);
        }))
      return keys_.MergeFrom(offer);
    TellOfDisagreement(absl::StrCat("`", group[0], "`"), donors, notify);
  }

  const std::string key_;
  const Donors donors_;
  const std::span<const Keys> groups_;
  const bool needs_chats_;
  const v1::SourceSpec own_;
  v1::SourceSpec& keys_;
  // Says why the first donor that does not fit the file does not.
  std::string misfit_;
  bool misfit_has_template_ = false;
};

}  // namespace

absl::StatusOr<RecordProbe> RecordProbe::OfFile(const Path& path,
                                                const v1::SourceSpec& source,
                                                Purpose purpose) {
  ASSIGN_OR_RETURN(const std::unique_ptr<TemporaryFolder> scratch,
                   TemporaryFolder::Create());
  std::optional<std::string> encoding;
  if (source.has_encoding()) encoding = source.encoding();
  ASSIGN_OR_RETURN(DecodedText text,
                   OpenDecoded(path, encoding, scratch->path()));
  RecordProbe probe;
  probe.path_ = path;
  probe.contents_ = std::move(text.utf8);
  probe.purpose_ = purpose;
  return probe;
}

absl::StatusOr<RecordProbe> RecordProbe::OfSource(v1::SourceSpec source,
                                                  const v1::DataSpec& data,
                                                  Purpose purpose,
                                                  Fetchers fetchers,
                                                  const Notify& notify) {
  // The source's own reader gives the notices, but has nothing left to fetch.
  const Notify progress = [&](const std::string& line) {
    if (!line.starts_with("Notice") && !line.starts_with("Warning"))
      notify(line);
  };
  ASSIGN_OR_RETURN(
      const SourceFiles files,
      FetchSourceFiles(source, data, SourceUse::kHeldOut, fetchers, progress));
  if (files.indexed || files.paths.empty()) return RecordProbe();
  ASSIGN_OR_RETURN(RecordProbe probe, OfFile(files.paths[0], source, purpose));
  probe.first_reader_ = IsFirstReader(data);
  return probe;
}

absl::StatusOr<bool> RecordProbe::Try(const v1::SourceSpec& source) const {
  if (path_.empty()) {
    if (IsEmpty(Only(kShapeKeys, source))) return false;
    return Failure("a .bin/.idx pair has no columns");
  }
  std::optional<bool> converses;
  absl::Status fault;
  int faults = 0;
  const auto visit = [&](Place place, const absl::StatusOr<Record>& record) {
    if (record.ok() && record->skip == Record::Skip::kNo)
      converses = !record->turns.empty();
    faults += !record.ok();
    fault.Update(Annotate(record.status(),
                          absl::StrCat(path_.string(), ":", place.line)));
    return converses || faults == kRecordsTried ? absl::CancelledError()
                                                : absl::OkStatus();
  };
  fault.Update(ReadRecords(path_, contents_.bytes(), source, visit,
                           first_reader_, purpose_)
                   .status());
  if (converses) return *converses;
  return fault.ok() ? Failure(path_.string(), " has no records") : fault;
}

bool RecordProbe::has_columns() const {
  return !path_.empty() &&
         DetectFormat(path_, contents_.bytes()) != FileFormat::kText;
}

absl::StatusOr<std::string> InheritShape(const v1::SourceSpec& donor,
                                         const RecordProbe& file,
                                         v1::SourceSpec& heir) {
  v1::SourceSpec shape = Overlay(Adapted(donor, file.purpose()), heir);
  if (Same(shape, heir)) return "";
  std::string warning;
  if (absl::Status fits = file.Try(shape).status(); !fits.ok()) {
    // The answer to a choice is an index, whatever the training's answers were.
    if (shape.response() != heir.response() &&
        file.purpose() != Purpose::kChoices) {
      warning = absl::StrCat("does not fit the training's `response` (",
                             fits.message(),
                             "), so its answers are taken as they stand, and "
                             "may not have the trained form");
    }
    // The file may have the prompt's columns, and its answers elsewhere.
    v1::SourceSpec prompt;
    prompt.set_prompt(donor.prompt());
    shape = Overlay(prompt, heir);
    if (Same(shape, heir) || !file.Try(shape).ok()) return fits;
  }
  heir = std::move(shape);
  return warning;
}

absl::Status Inheritance::ToSources(std::string_view key, Donors donors,
                                    Purpose purpose, const SourceSpecs* saved,
                                    SourceSpecs& sets) const {
  for (int i = 0; i < sets.size(); ++i) {
    const std::string name = absl::StrCat(key, "[", i, "]");
    Heir heir(name, donors, kChatGroups, /*needs_chats=*/false, sets[i]);
    if (!heir.HasOffers()) continue;
    if (saved != nullptr) {
      if (i < saved->size()) heir.TakeAgain((*saved)[i]);
      continue;
    }
    ASSIGN_OR_RETURN(const RecordProbe file,
                     Annotate(RecordProbe::OfSource(sets[i], data, purpose,
                                                    fetchers, notify),
                              name));
    heir.Take(file, notify);
  }
  return absl::OkStatus();
}

absl::Status Inheritance::ToTask(const std::string& key, Donors donors,
                                 const v1::TaskSpec* saved,
                                 v1::TaskSpec& task) const {
  v1::SourceSpec keys = KeysOf(task);
  // A raw question has no place for a system prompt.
  Heir heir(key, donors, std::span(kChatGroups).first(task.raw() ? 0 : 1),
            /*needs_chats=*/true, keys);
  if (!heir.HasOffers()) return absl::OkStatus();
  if (saved != nullptr) {
    heir.TakeAgain(KeysOf(*saved));
  } else {
    const Purpose purpose =
        task.metric() == kChoice ? Purpose::kChoices : Purpose::kExamples;
    ASSIGN_OR_RETURN(
        const RecordProbe file,
        Annotate(RecordProbe::OfSource(keys, {}, purpose, fetchers, notify),
                 key));
    heir.Take(file, notify);
  }
  if (!keys.system().empty()) task.set_system(keys.system());
  task.set_prompt(keys.prompt());
  task.set_response(keys.response());
  if (keys.has_columns()) *task.mutable_columns() = keys.columns();
  return absl::OkStatus();
}

}  // namespace traind

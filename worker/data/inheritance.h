// Lets a held-out file be read as the training data was, without repeating the
// keys that say how.
#ifndef WORKER_DATA_INHERITANCE_H_
#define WORKER_DATA_INHERITANCE_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/encoding.h"
#include "worker/data/formats/record.h"
#include "worker/hub/fetcher.h"

namespace traind {

using SourceSpecs = google::protobuf::RepeatedPtrField<v1::SourceSpec>;

// Tries keys on the first records of a file.
class RecordProbe {
 public:
  static absl::StatusOr<RecordProbe> OfFile(const Path& path,
                                            const v1::SourceSpec& source,
                                            Purpose purpose);
  // Takes the first file of a held-out source.
  static absl::StatusOr<RecordProbe> OfSource(v1::SourceSpec source,
                                              const v1::DataSpec& data,
                                              Purpose purpose,
                                              Fetchers fetchers,
                                              const Notify& notify);

  Purpose purpose() const { return purpose_; }
  // Returns false for plain text and for a .bin/.idx pair.
  bool has_columns() const;

  // Fails unless a source with these keys can read one of the records. Returns
  // true if that is a conversation or a preference.
  absl::StatusOr<bool> Try(const v1::SourceSpec& source) const;

 private:
  // Is empty for a .bin/.idx pair.
  Path path_;
  MappedFile contents_;
  Purpose purpose_ = Purpose::kExamples;
  bool first_reader_ = false;
};

// Gives `heir` the `prompt`, `response` and `columns` of `donor` for whatever
// it does not name itself. It fails, and changes nothing, unless the file can
// be read so, or by the donor's `prompt` alone. It returns the text of a
// warning if that leaves out a `response`, and otherwise an empty one.
absl::StatusOr<std::string> InheritShape(const v1::SourceSpec& donor,
                                         const RecordProbe& file,
                                         v1::SourceSpec& heir);

// Holds a list of training sources, as the user gave them and with what their
// files turned out to hold.
struct Donors {
  const SourceSpecs& given;
  const SourceSpecs& loaded;
};

// Says how the held-out sets of one job inherit.
struct Inheritance {
  // Fills in the sets of the list `key`. `saved` is that list in the job's
  // checkpoint, or null. A job that resumes inherits only what it did at its
  // start, and says nothing.
  absl::Status ToSources(std::string_view key, Donors donors, Purpose purpose,
                         const SourceSpecs* saved, SourceSpecs& sets) const;
  // Works like ToSources, for a task.
  absl::Status ToTask(const std::string& key, Donors donors,
                      const v1::TaskSpec* saved, v1::TaskSpec& task) const;

  const v1::DataSpec& data;
  Fetchers fetchers;
  const Notify& notify;
};

}  // namespace traind

#endif  // WORKER_DATA_INHERITANCE_H_

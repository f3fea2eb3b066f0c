// Writes the spec.yaml of an output folder, and finds in it again what the
// job's author gave. A variant of a job starts from that, so that its defaults
// follow its own keys.
//
// The record is a block of comments, so the file stays a spec of every release.
#ifndef COMMON_SPEC_SAVED_SPEC_H_
#define COMMON_SPEC_SAVED_SPEC_H_

#include <string>
#include <string_view>

#include "traind/v1/spec.pb.h"

namespace traind {

// Returns `spec` as YAML, followed by a line for each key in which it differs
// from `given`. Paths and URLs always count as given.
std::string FormatSavedSpec(const v1::JobSpec& spec, v1::JobSpec given);

// Returns the comments that FormatSavedSpec put at the end of `text`, or an
// empty string if there are none.
std::string_view RecordOfDefaults(std::string_view text);

// Undoes the defaults that `record` lists. A value that has been edited since
// stays.
v1::JobSpec WithoutDefaults(const v1::JobSpec& saved, std::string_view record);

// Does that for a spec that was stored without a record. It takes out each key
// that CompleteSpec would fill in with the same value.
v1::JobSpec GuessGivenSpec(const v1::JobSpec& stored);

// Gives `given` the paths and URLs of `spec`, which may have been uploaded,
// moved or pinned since.
void CopyReferences(v1::JobSpec spec, v1::JobSpec& given);

// Keeps a variant on the hub's commits that `saved` has recorded, as far as it
// names the same models and no revision of its own.
void KeepRevisions(const v1::JobSpec& saved, v1::JobSpec& variant);

}  // namespace traind

#endif  // COMMON_SPEC_SAVED_SPEC_H_

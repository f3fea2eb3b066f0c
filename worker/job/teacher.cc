#include "worker/job/teacher.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/job/ancestor.h"
#include "common/job/kept_models.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

absl::Status CheckVocabulary(const ModelSource& teacher,
                             const ModelSource& student) {
  if (teacher.architecture.vocab_size != student.architecture.vocab_size) {
    return BadSpec("its vocab_size is ", teacher.architecture.vocab_size,
                   ", and the student's is ", student.architecture.vocab_size,
                   "; the two must be the same");
  }
  const Tokenizer& theirs = teacher.tokenizer.tokenizer;
  const Tokenizer& ours = student.tokenizer.tokenizer;
  // A chat model and its base often name their spare tokens differently.
  for (int32_t id = 0; id < std::min(theirs.size(), ours.size()); ++id) {
    if (theirs.IsAdded(id) || theirs.Decode({&id, 1}) == ours.Decode({&id, 1}))
      continue;
    return BadSpec(
        "its token ", id, " is '", Printable(theirs.Decode({&id, 1})),
        "', and the student's is '", Printable(ours.Decode({&id, 1})),
        "'; the two need the same tokenizer");
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelSource> Open(const v1::JobSpec& spec,
                                 const ModelSource& student,
                                 const Notify& notify,
                                 const v1::PathRules* rules,
                                 const OutputFolder* output) {
  v1::ModelSpec named;
  named.set_from(spec.trainer().objective().teacher());
  named.set_revision(spec.trainer().objective().teacher_revision());
  if (Location::Parse(named.from()).is_absolute_path()) {
    const absl::StatusOr<Ancestor> found =
        FindAncestor(named.from(), /*pre_anneal=*/false);
    std::optional<Path> kept;
    if (output != nullptr)
      kept = FindKeptModel(*output, kKeptTeacher,
                           found.ok() ? found->model : Path(), rules);
    if (!kept) RETURN_IF_ERROR(found.status());
    named.set_from((kept ? *kept : found->model).string());
  }
  ASSIGN_OR_RETURN(ModelSource teacher,
                   WithoutModelKey(OpenModel(named, notify, {.rules = rules})));
  RETURN_IF_ERROR(CheckVocabulary(teacher, student));
  teacher.FreezeIfQuantized();
  return teacher;
}

}  // namespace

absl::StatusOr<ModelSource> OpenTeacher(const v1::JobSpec& spec,
                                        const ModelSource& student,
                                        const Notify& notify,
                                        const v1::PathRules* rules,
                                        const OutputFolder* output) {
  return Annotate(Open(spec, student, notify, rules, output), kTeacherKey);
}

}  // namespace traind

#include "worker/job/named_model.h"

#include <cstdlib>

#include "absl/strings/escaping.h"
#include "common/job/chosen_ancestor.h"
#include "common/spec/checker.h"
#include "common/spec/job_id.h"
#include "common/spec/location.h"
#include "common/spec/step_keys.h"

namespace traind {
namespace {

absl::StatusOr<std::string> ReferenceFor(const std::string& name,
                                         const std::string& checkpoint = "") {
  ASSIGN_OR_RETURN(const std::optional<Ancestor> found,
                   FindNamedModel(name, checkpoint));
  return found ? found->model.string() : name;
}

}  // namespace

absl::StatusOr<std::optional<Ancestor>> FindNamedModel(
    const std::string& name, const std::string& checkpoint) {
  if (name.empty()) return BadSpec("the model's name is empty");
  Checker check;
  CheckCheckpointChoice("--checkpoint", checkpoint, check);
  RETURN_IF_ERROR(check.status());
  const Location location = Location::Parse(name);
  const char* told =
      std::getenv(JobFolderVariable(absl::BytesToHexString(name)).c_str());
  if (told == nullptr) {
    const bool bare_id = LooksLikeJobId(name) && !Exists(name);
    if (location.is_job() || bare_id) {
      return BadSpec(bare_id ? name + " is a job's id, and job:" : "", name,
                     " needs a coordinator; give --config, or name the job's "
                     "output folder");
    }
    if (location.is_supported_url() ||
        (location.is_hub_id() && !Exists(name))) {
      if (checkpoint.empty()) return std::nullopt;
      return BadSpec("--checkpoint: needs a job, by job:ID or its folder, and ",
                     name, " is neither");
    }
  }
  const Path folder = told != nullptr ? told : name;
  return FindChosenAncestor(
      std::filesystem::absolute(folder).lexically_normal(), checkpoint);
}

absl::StatusOr<ModelSource> OpenNamedModel(const ModelArguments& arguments,
                                           const Notify& notify) {
  v1::ModelSpec spec;
  ASSIGN_OR_RETURN(*spec.mutable_from(),
                   ReferenceFor(arguments.name, arguments.checkpoint));
  spec.set_revision(arguments.revision);
  if (!spec.revision().empty() && !(Location::Parse(spec.from()).is_hub_id() &&
                                    IsRevision(spec.revision()))) {
    return BadSpec(
        "--revision: expected a branch, a tag or a commit of a hub model");
  }
  BaseOptions base;
  if (!arguments.base.empty()) {
    ASSIGN_OR_RETURN(base.reference,
                     Annotate(ReferenceFor(arguments.base), "--base"));
  }
  ASSIGN_OR_RETURN(ModelSource source,
                   WithoutModelKey(OpenModel(spec, notify, base)));
  if (!arguments.base.empty() && !source.adapter)
    return BadSpec("--base: ", arguments.name, " is no adapter");
  source.architecture.frozen = true;
  if (source.adapter) source.architecture.lora = source.adapter->lora;
  return source;
}

}  // namespace traind

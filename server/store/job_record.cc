#include "server/store/job_record.h"

#include "common/spec/spec.h"

namespace traind {

std::vector<std::string*> PathsIn(JobRecord& record) {
  std::vector<std::string*> paths = {record.job.mutable_output_dir()};
  for (const SpecPath& path : PathsOf(*record.job.mutable_spec()))
    paths.push_back(path.value);
  for (auto* list : {record.notes.mutable_inherited_paths(),
                     record.notes.mutable_parent_folders()}) {
    for (std::string& path : *list) paths.push_back(&path);
  }
  return paths;
}

}  // namespace traind

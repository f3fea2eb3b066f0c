#ifndef SERVER_STORE_JOB_RECORD_H_
#define SERVER_STORE_JOB_RECORD_H_

#include <string>
#include <vector>

#include "traind/v1/job.pb.h"
#include "traind/v1/store.pb.h"

namespace traind {

// Holds a job as its users see it, and the notes that the coordinator keeps
// about it.
struct JobRecord {
  v1::Job job;
  v1::JobNotes notes;
};

// Returns every path that the record names: the output folder, the spec's
// files, and those of the job's ancestors.
std::vector<std::string*> PathsIn(JobRecord& record);

}  // namespace traind

#endif  // SERVER_STORE_JOB_RECORD_H_

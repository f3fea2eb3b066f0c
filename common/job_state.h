#ifndef COMMON_JOB_STATE_H_
#define COMMON_JOB_STATE_H_

#include "traind/v1/job.pb.h"

namespace traind {

inline bool IsFinal(v1::Job::State state) {
  return state == v1::Job::SUCCEEDED || state == v1::Job::FAILED ||
         state == v1::Job::CANCELLED;
}

}  // namespace traind

#endif  // COMMON_JOB_STATE_H_

#ifndef COMMON_JOB_JOB_STATE_H_
#define COMMON_JOB_JOB_STATE_H_

#include "traind/v1/job.pb.h"

namespace traind {

inline bool IsFinal(v1::Job::State state) {
  return state == v1::Job::SUCCEEDED || state == v1::Job::FAILED ||
         state == v1::Job::CANCELLED;
}

// Returns true if nothing more will happen to the job unless someone asks.
inline bool IsAtRest(v1::Job::State state) {
  return IsFinal(state) || state == v1::Job::PAUSED;
}

// Returns true if the job has ranks and nobody has asked to pause or cancel it.
inline bool IsWorking(v1::Job::State state) {
  return state == v1::Job::STARTING || state == v1::Job::RUNNING;
}

inline bool HasRanks(v1::Job::State state) {
  return !IsAtRest(state) && state != v1::Job::QUEUED;
}

}  // namespace traind

#endif  // COMMON_JOB_JOB_STATE_H_

// SIGTERM and SIGINT tell a rank to stop. While it has nothing to save, they
// simply end it, so no part of loading or evaluating needs to look out for
// them.
#ifndef WORKER_TRAIN_STOP_ORDER_H_
#define WORKER_TRAIN_STOP_ORDER_H_

namespace traind {

// From this call on, the signals only make ToldToStop true.
void DeferStops();
// Lets the signals end the rank again, including one that came in the meantime.
void AllowStops();

bool ToldToStop();

}  // namespace traind

#endif  // WORKER_TRAIN_STOP_ORDER_H_

// SIGTERM and SIGINT tell a rank to stop. While it has nothing to save, they
// simply end it, so no part of loading or evaluating needs to look out for
// them.
#ifndef WORKER_TRAIN_STOP_ORDER_H_
#define WORKER_TRAIN_STOP_ORDER_H_

namespace traind {

// From here on the signals only give the order.
void DeferStops();
// They end the rank again, also one that has come in the meantime.
void AllowStops();

bool ToldToStop();

}  // namespace traind

#endif  // WORKER_TRAIN_STOP_ORDER_H_

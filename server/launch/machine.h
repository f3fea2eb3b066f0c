#ifndef SERVER_LAUNCH_MACHINE_H_
#define SERVER_LAUNCH_MACHINE_H_

namespace traind {

// Describes the hardware that a launcher offers to the scheduler. It is either
// the coordinator's own host or a share of a cluster.
struct Machine {
  // Each rank takes one slot. On the coordinator's host, a CUDA rank in slot i
  // uses GPU i modulo `gpus`.
  int slots = 1;
  // Counts the GPUs of the host, or of one node of a cluster.
  int gpus = 0;
  // The cores are shared evenly among the slots.
  int cores = 1;
  // Limits the ranks of one job on one node of a cluster. It is 0 if the ranks
  // run on the coordinator's host.
  int max_ranks_per_node = 0;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_MACHINE_H_

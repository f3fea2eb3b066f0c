// Is `traind-worker slurm-node FOLDER` without LibTorch, for the launchers'
// tests. They put a script named traind-worker beside it to play the ranks.

#include "worker/slurm_node.h"

int main(int argc, char** argv) { return traind::RunSlurmNode(argv[argc - 1]); }

#!/usr/bin/env bash
# Submits a job with grpcurl and prints its events. The coordinator has reflection, so no proto
# is needed.
#
#   submit_and_watch.sh client.yaml /data/on/the/server.jsonl
set -euo pipefail

config=$1 data=$2
value() { sed -n "s/^$1: \"\?\([^\"]*\)\"\?$/\1/p" "$config"; }
# grpcurl reads it from there, so that it shows in no command line.
TOKEN=$(value token)
export TOKEN

call() {
  local security=(-plaintext)
  if grep -q '^ca_certificate:' "$config"; then security=(-cacert /dev/fd/3); fi
  grpcurl "${security[@]}" -expand-headers -H "authorization: Bearer \${TOKEN}" -d "$2" \
    "$(value address)" "traind.v1.JobService/$1" 3< <(sed -n 's/^  //p' "$config")
}

data=${data//\\/\\\\}
submitted=$(call SubmitJob '{"spec": {
  "name": "from-grpcurl",
  "model": {"config": {"model_type": "llama", "hidden_size": 64, "intermediate_size": 128,
                       "num_hidden_layers": 2, "num_attention_heads": 4}},
  "data": {"max_seq_len": 512, "train": [{"path": "'"${data//\"/\\\"}"'"}]},
  "trainer": {"batch_size": 4, "train_steps": 10}}}')
id=$(sed -n 's/^    "id": "\(.*\)",$/\1/p' <<<"$submitted")
call WatchJob "{\"id\": \"$id\"}"

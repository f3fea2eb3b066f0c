apiVersion: v2
name: traind
description: Fine-tunes and continually pre-trains language models as a service
version: 0.1.0
appVersion: 0.1.0
# For a Job's backoffLimitPerIndex.
kubeVersion: ">=1.29.0-0"

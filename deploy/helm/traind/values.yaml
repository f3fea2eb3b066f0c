# Required: where you have pushed the image. The ranks use it too, unless ranks.image is set.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

# Ranks that may run at once, of all jobs together.
slots: 8
# The most slots that one user's jobs take at once. Default: all.
userSlots: null
# Other such limits for some users, as NAME: SLOTS.
userSlotsByName: {}
# These are traind's --max-priority and --max-evictions. Null leaves its defaults.
maxPriority: null
maxEvictions: null
# Old checkpoints and caches are removed beyond an age, such as 30d, or a size, such as 2TB.
retention:
  age: ""
  size: ""
uploadQuota: 200GiB
# The host in client.yaml. This one suits `kubectl port-forward`.
advertise: localhost
# "[::]" on an IPv6 cluster.
listenHost: 0.0.0.0

service:
  type: ClusterIP
  annotations: {}
  grpcPort: 7300
  httpPort: 7301

# Each is the name of a Secret of your own.
secrets:
  # With tls.crt, tls.key and ca.crt, for the host in `advertise`. Default: self-signed.
  tls: ""
  # With the admin's `token`. Default: random.
  token: ""
  # With a Hugging Face `token`. Default: none.
  hub: ""
  # With MLFLOW_TRACKING_URI and the other variables of docs/mlflow.md. Default: none.
  mlflow: ""
  # With AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN. Default: none.
  aws: ""

# Both volumes outlive `helm uninstall`.
state:
  size: 10Gi
  storageClass: ""
shared:
  # It must be ReadWriteMany. Default: a new claim.
  existingClaim: ""
  size: 1Ti
  storageClass: ""
  mountPath: /traind

# Further volumes, for the coordinator and the ranks alike.
volumes: []
volumeMounts: []
# Further folders in which jobs may read and write, beside data/ on the shared volume.
# An entry may also be a URL, such as s3://bucket/prefix.
dataRoots: []

# Of the coordinator and the ranks. This user must own the shared volume, as most storage drivers
# apply fsGroup only to ReadWriteOnce volumes.
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

coordinator:
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  # The image is built for x86-64 only.
  nodeSelector: {kubernetes.io/arch: amd64}
  tolerations: []
  annotations: {}

networkPolicy:
  enabled: true
  # What ranks may reach beside each other, the coordinator and DNS: the hub, by default.
  egress:
    - ports: [{protocol: TCP, port: 443}]

# The settings of the ranks' pods; docs/kubernetes.md lists them.
ranks:
  gpus_per_node: 0

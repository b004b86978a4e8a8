# The least that the dispatcher needs of a cluster, as lists of RBAC rules.
# test/e2e/kube runs it with exactly these.

# For a ClusterRole.
cluster:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete] # create is for mirror pods
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps, secrets, persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, update]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers] # to check a token's audience
    verbs: [get]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, create]
  - apiGroups: [devices.kubeedge.io]
    resources: [devices]
    verbs: [get, list, watch, patch] # patch is for CRDs older than v1.23, which have no DeviceStatus
  - apiGroups: [devices.kubeedge.io]
    resources: [devicemodels]
    verbs: [get, list, watch]
  - apiGroups: [devices.kubeedge.io]
    resources: [devicestatuses]
    verbs: [get, create, patch]

# For a Role in the namespace kube-node-lease.
nodeLeases:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]

# `dispatcher migrate` needs these beside `cluster`. `dispatcher serve` does not.
migrate:
  - apiGroups: [reliablesyncs.kubeedge.io]
    resources: [objectsyncs, clusterobjectsyncs]
    verbs: [list]

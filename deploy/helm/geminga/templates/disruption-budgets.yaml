{{- range list "gateway" "topic-owner" "controller" "functions" "storage-node" }}
{{- $role := dict "root" $ "role" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "geminga.metadata" $role | nindent 2 }}
spec:
  # An ack quorum is two of a ledger's three nodes.
  maxUnavailable: 1
  {{- if ne . "storage-node" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "geminga.selector" $role | nindent 6 }}
{{- end }}

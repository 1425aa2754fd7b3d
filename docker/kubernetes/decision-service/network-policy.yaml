# Whoever may ask can name any caller, so only pods with the label below reach the service.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidegate
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: tidegate }
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - { key: tidegate-client, operator: Exists }
      ports:
        - port: main
    - ports:
        - port: admin

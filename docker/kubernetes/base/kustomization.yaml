# What the proxy and the decision service have in common. Apply one of those, and not this.

resources: [deployment.yaml, service.yaml, disruption-budget.yaml]

images:
  - name: tidegate
    newName: registry.example.com/tidegate
    newTag: latest

# Fill in secrets.env, and keep your copy out of version control. Then: kubectl apply -k .

resources: [../base, network-policy.yaml]
nameSuffix: -decision

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: tidegate
      app.kubernetes.io/component: decision-service

configMapGenerator:
  - name: tidegate
    files: [tidegate.toml]
    # An edit is then reloaded by the running pods, and does not replace them.
    options: { disableNameSuffixHash: true }

secretGenerator:
  - name: tidegate
    envs: [secrets.env]

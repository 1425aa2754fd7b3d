# Fill in secrets.env, and keep your copy out of version control. Then: kubectl apply -k .

resources: [../base]
nameSuffix: -proxy

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: tidegate
      app.kubernetes.io/component: proxy

configMapGenerator:
  - name: tidegate
    files: [tidegate.toml]
    # An edit is then reloaded by the running pods, and does not replace them.
    options: { disableNameSuffixHash: true }

secretGenerator:
  - name: tidegate
    envs: [secrets.env]

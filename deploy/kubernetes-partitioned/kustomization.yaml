# The CronJob of ../kubernetes, with a pod for each share of the collections: see docs/recipes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
patches:
  - path: shares.yaml

# Create the Secret first, and set the image: see docs/scheduler.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cronjob.yaml
configMapGenerator:
  - name: pcsm
    envs: [pcsm.env]
images:
  - name: pcsm
    newName: pcsm
    newTag: latest

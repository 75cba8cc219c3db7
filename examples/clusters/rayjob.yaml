# A KubeRay (1.6 or later) job that brings up a cluster, runs search.py and removes the cluster.
# Build and push the image (see the Dockerfile beside this file), set its name below, then:
#   kubectl apply -f examples/clusters/rayjob.yaml
#   kubectl logs -f job/raypga
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raypga
spec:
  # The autoscaler's limit is not visible from inside the cluster, so the script is told it.
  entrypoint: python /home/ray/raypga/examples/clusters/search.py --workers 128
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    autoscalerOptions: { idleTimeoutSeconds: 120 }
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: { num-cpus: "2" } # Of four. The rest are for Ray and the driver.
      template:
        spec:
          containers:
            - name: ray-head
              image: &image registry.example.com/raypga:0.1.0
              resources:
                requests: &head { cpu: "4", memory: 8Gi }
                limits: *head
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                resources:
                  requests: &worker { cpu: "16", memory: 16Gi }
                  limits: *worker

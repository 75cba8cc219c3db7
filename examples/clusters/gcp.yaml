# A Ray cluster on Google Cloud for raypga. Set project_id, then from the top of this checkout:
#   ray up examples/clusters/gcp.yaml
cluster_name: raypga
max_workers: 8
upscaling_speed: 10.0 # A run asks for its workers all at once.
idle_timeout_minutes: 2

# Ray opens no port here. The network's firewall must admit SSH and traffic between the nodes.
provider:
  type: gcp
  region: us-west1
  availability_zone: us-west1-a
  project_id: my-project
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 2 } # Of four. The rest are for Ray and the driver.
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 50
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  spot:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16 } # raypga plans for max_workers times this.
    node_config:
      machineType: n2-highcpu-16
      disks: *disk
      scheduling:
        - preemptible: true

file_mounts:
  ~/raypga: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# Ray refuses a node whose Python or Ray differs from the head's, even in the last digit.
setup_commands:
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/raypga-env || ~/.local/bin/uv venv --python 3.11.13 ~/raypga-env
  - ~/.local/bin/uv pip install --python ~/raypga-env "ray[default]==2.61.0" --editable "$HOME/raypga[cluster]"
  - grep -q raypga-env ~/.bashrc || echo 'source ~/raypga-env/bin/activate' >> ~/.bashrc
head_setup_commands:
  - ~/.local/bin/uv pip install --python ~/raypga-env google-api-python-client cryptography
worker_setup_commands: []

# The dashboard, which takes jobs, listens on the head's loopback address. `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379

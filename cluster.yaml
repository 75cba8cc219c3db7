# A Ray cluster on AWS for raypga. From the top of this checkout: ray up cluster.yaml
# docs/clusters.md goes from there to `ray down`.
cluster_name: raypga
max_workers: 8
upscaling_speed: 10.0 # A run asks for its workers all at once.
idle_timeout_minutes: 2

# Ray's own security group admits SSH from anywhere, and all else from the cluster's nodes only.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # A stopped instance's disk is still paid for.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 2 } # Of four. The rest are for Ray and the driver.
    node_config:
      InstanceType: m6i.xlarge
      # Canonical's Ubuntu 24.04 LTS in us-west-2. For another region, or the newest build:
      #   aws ssm get-parameter --region REGION --query Parameter.Value \
      #     --name /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      ImageId: &image ami-00c257e12d6828491
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 256, VolumeType: gp3 }
  spot:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16 } # raypga plans for max_workers times this.
    node_config:
      InstanceType: c6i.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: { MarketType: spot }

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
head_setup_commands: []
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

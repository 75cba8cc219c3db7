# A Ray cluster on Linux machines that you reach by SSH. Set the addresses and the user, then from
# the top of this checkout:
#   ray up examples/clusters/own-machines.yaml
cluster_name: raypga

# Ray's ports are open to whoever can reach these addresses, so keep them on a private network.
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: me
  ssh_private_key: ~/.ssh/id_ed25519 # It is copied to the head, which logs in to the workers.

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

# The image for rayjob.yaml. From the top of this checkout:
#   docker build -f examples/clusters/Dockerfile -t registry.example.com/raypga:0.1.0 .
FROM rayproject/ray:2.61.0-py311
COPY --chown=ray pyproject.toml README.md LICENSE /home/ray/raypga/
COPY --chown=ray raypga /home/ray/raypga/raypga
COPY --chown=ray topologies /home/ray/raypga/topologies
COPY --chown=ray examples/clusters /home/ray/raypga/examples/clusters
RUN pip install --no-cache-dir /home/ray/raypga

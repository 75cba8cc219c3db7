"""The parallel models: how the population is divided into demes, and what the demes exchange."""

from raypga.lazy import create_lazy_getattr

__getattr__ = create_lazy_getattr(
    __name__,
    {"islands": "Islands", "master_slave": "MasterSlave", "panmictic": "Panmictic", "cellular": "Cellular"},
)

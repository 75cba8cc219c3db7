"""raypga: a parallel genetic algorithm that sizes itself.

Names load on first use, so that importing this package is instant. Type checkers read `__init__.pyi`.
"""

from raypga.lazy import create_lazy_getattr

__version__ = "0.1.0"

_NAMES = {
    "algorithms": "GA DE CMAES GOM NSGA2 Memetic Annealing QuasiNewton CoordinateSearch QuadraticCMAES BasinHopping",
    "algorithms.custom": "CustomAlgorithm",
    "algorithms.mutation_schedule": "Cooling",
    "algorithms.surrogate.config": "Surrogate",
    "api.functions": "minimize maximize solve plan",
    "backends.ray.connection": "local_cluster",
    "errors": "UsageError EvaluationError CheckpointError ClusterError",
    "interop": "interop scipy_method",
    "models": "Islands MasterSlave Panmictic Cellular",
    "optimizer": "Optimizer",
    "planning.plan": "Plan",
    "problem": "Problem Blocks",
    "problems": "problems",
    "reporting.result": "Result",
    "spaces": "Binary Integer Real Permutation Subset Categorical",
    "theory": "theory",
    "topologies": "topologies",
}
__all__ = sorted(name for names in _NAMES.values() for name in names.split())
__getattr__ = create_lazy_getattr(__name__, _NAMES)


def __dir__() -> list[str]:
    return __all__

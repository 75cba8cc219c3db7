"""raypga as a `method=` of `scipy.optimize.minimize`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from raypga.errors import UsageError
from raypga.spaces import Real
from raypga.spaces.mixed_integer import create_box_space

if TYPE_CHECKING:
    from raypga.reporting.result import Result

_KEYWORD_BY_SCIPY_NAME = {"maxiter": "max_generations", "maxfev": "max_evaluations", "disp": "progress", "rng": "seed"}
_CALLBACK_STOP_STATUS = 99  # SciPy's status for a run that its callback ended.


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    integrality: Any = None,
    **options: Any,
) -> Any:
    """Minimise within finite bounds, with `x0` in the first population. Returns SciPy's OptimizeResult.

    `options` are raypga's keywords, or `maxiter`, `maxfev`, `disp`, `rng` and `integrality` as in SciPy.
    The returned object's `result` is the `raypga.Result`.

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen
    >>> options = {"seed": 1, "target": 1e-8, "workers": 1}
    >>> minimize(rosen, [0, 0], method=scipy_method, bounds=[(-2, 2)] * 2, options=options).x.round(2)
    array([1., 1.])
    """
    from raypga.api.functions import minimize

    for name in ("jac", "hess", "hessp", "tol"):
        if options.pop(name, None) is not None:
            warnings.warn(f"raypga.scipy_method does not use {name}.", RuntimeWarning, stacklevel=3)
    for scipy_name, keyword in _KEYWORD_BY_SCIPY_NAME.items():
        if scipy_name in options and keyword in options:
            raise UsageError(f"{scipy_name} and {keyword} are the same option. Omit one of them.")
        if scipy_name in options:
            options[keyword] = options.pop(scipy_name)
    if isinstance(options.get("seed"), np.random.Generator):
        options["seed"] = int(options["seed"].integers(2**32))
    if options.get("objectives") not in (None, 1):
        raise UsageError(
            f"scipy_method supports one objective; got objectives={options['objectives']}. Use raypga.minimize."
        )
    x0 = np.atleast_1d(np.asarray(x0, float))
    is_integer = _broadcast_to_variables("integrality", False if integrality is None else integrality, x0).astype(bool)
    space = create_box_space(*_convert_bounds(bounds, x0), is_integer)
    initial_x = np.clip(np.where(is_integer, np.rint(x0), x0), space.low, space.high)
    initial = options.pop("initial", None)
    result = minimize(
        fun,
        space,
        args=args,
        constraints=constraints or None,
        initial=[initial_x, *([] if initial is None else np.atleast_2d(initial))],
        callback=callback and _convert_callback(callback),
        **options,
    )
    return _convert_result(result)


def _convert_bounds(bounds: Any, x0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        lows_and_highs = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else np.array(bounds, float).reshape(-1, 2).T
        space = Real(*lows_and_highs)
    except ValueError:
        raise UsageError(f"bounds={bounds!r} must have a finite (low, high) for each variable.") from None
    return _broadcast_to_variables("bounds", space.low, x0), _broadcast_to_variables("bounds", space.high, x0)


def _broadcast_to_variables(name: str, values: Any, x0: np.ndarray) -> np.ndarray:
    if np.size(values) not in (1, len(x0)):
        raise UsageError(f"{name} has {np.size(values)} entries, but x0 has {len(x0)}. Pass one for each variable.")
    return np.broadcast_to(values, x0.shape)


def _convert_callback(callback: Callable[..., Any]) -> Callable[[Result], bool]:
    """SciPy passes the best x, or an OptimizeResult if the parameter is named `intermediate_result`."""
    try:
        takes_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # A built-in function without a signature.
        takes_result = False

    def call_callback(result: Result) -> bool:
        try:
            if takes_result:
                callback(intermediate_result=_convert_result(result))
            else:
                callback(result.x)
        except StopIteration:
            return True
        return False

    return call_callback


def _convert_result(result: Result) -> Any:
    from scipy.optimize import OptimizeResult

    status = _CALLBACK_STOP_STATUS if result.stop in ("callback", "interrupted") else int(not result.feasible)
    message = f"Stopped by {result.stop}." if result.stop else "Running."
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        success=status == 0,
        status=status,
        message=message + f" The constraints are violated by {result.violation:.6g}." * (not result.feasible),
        nfev=result.nfev,
        nit=result.generations,
        constr_violation=result.violation,
        result=result,
    )

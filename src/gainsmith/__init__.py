"""Optimal feedback controllers from any start, by discount-annealed policy gradient."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `gainsmith --help` does not wait for Numba.
_EXPORTS = {
    "api.design": ("design",),
    "api.evaluate": ("evaluate", "Assessment"),
    "api.lqr": ("lqr", "dlqr"),
    "api.result": ("Result", "Stage"),
    "certify.bounds": ("Check",),
    "errors": (
        "GainsmithError",
        "GainsmithWarning",
        "InfeasibleError",
        "InputError",
        "NotFoundError",
    ),
    "io.progress": ("Progress",),
    "problem.cost": ("Cost",),
    "problem.plant": ("Plant",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from gainsmith.api.design import design as design
    from gainsmith.api.evaluate import Assessment as Assessment
    from gainsmith.api.evaluate import evaluate as evaluate
    from gainsmith.api.lqr import dlqr as dlqr
    from gainsmith.api.lqr import lqr as lqr
    from gainsmith.api.result import Result as Result
    from gainsmith.api.result import Stage as Stage
    from gainsmith.certify.bounds import Check as Check
    from gainsmith.errors import GainsmithError as GainsmithError
    from gainsmith.errors import GainsmithWarning as GainsmithWarning
    from gainsmith.errors import InfeasibleError as InfeasibleError
    from gainsmith.errors import InputError as InputError
    from gainsmith.errors import NotFoundError as NotFoundError
    from gainsmith.io.progress import Progress as Progress
    from gainsmith.problem.cost import Cost as Cost
    from gainsmith.problem.plant import Plant as Plant


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gainsmith' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"gainsmith.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

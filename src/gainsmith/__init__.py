"""Optimal feedback controllers from any start, by discount-annealed policy gradient."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `gainsmith --help` does not wait for Numba.
_EXPORTS = {
    "api.design": ("design",),
    "api.assessment": ("Assessment",),
    "api.check": ("check", "Verdict"),
    "api.load": ("load", "load_plant"),
    "certify.margins": ("LoopMargins", "Margins", "Mode"),
    "problem.linearize": ("linearize",),
    "api.stack_result": ("StackResult", "Status"),
    "api.outputs.cases": ("Case",),
    "api.sweep": ("sweep",),
    "api.descend": ("descend", "Path"),
    "api.evaluate": ("evaluate",),
    "api.safe_inputs": ("Bounds",),
    "api.learn": ("learn",),
    "api.learned": ("Learned", "Update"),
    "api.lqr": ("lqr", "dlqr"),
    "api.result": ("PIDGains", "PlantRow", "Result", "Stage"),
    "certify.bounds": ("Check",),
    "errors": (
        "GainsmithError",
        "GainsmithWarning",
        "InfeasibleError",
        "InputError",
        "NotFoundError",
    ),
    "io.progress": ("Progress",),
    "policies.families": ("Features", "Gaussian", "Linear", "Network", "Piecewise"),
    "policies.policy": ("Policy",),
    "policies.reduce": ("Controller",),
    "policies.structures": ("FixedOrder", "OutputFeedback", "PID", "StateFeedback"),
    "problem.cost": ("Cost", "H2"),
    "problem.ensemble": ("Ensemble",),
    "problem.plant": ("Plant",),
    "sampled.linear_source": ("PlantSimulator",),
    "sampled.simulator": ("Simulator",),
    "sampled.transitions": ("Log",),
    "sampled.verify": ("Verification",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_MODULES = ("safe", "theory")
__all__ = sorted([*_HOMES, *_MODULES])

if TYPE_CHECKING:
    from gainsmith import safe as safe
    from gainsmith import theory as theory
    from gainsmith.api.assessment import Assessment as Assessment
    from gainsmith.api.check import Verdict as Verdict
    from gainsmith.api.check import check as check
    from gainsmith.api.descend import Path as Path
    from gainsmith.api.descend import descend as descend
    from gainsmith.api.design import design as design
    from gainsmith.api.evaluate import evaluate as evaluate
    from gainsmith.api.learn import learn as learn
    from gainsmith.api.learned import Learned as Learned
    from gainsmith.api.learned import Update as Update
    from gainsmith.api.load import load as load
    from gainsmith.api.load import load_plant as load_plant
    from gainsmith.api.lqr import dlqr as dlqr
    from gainsmith.api.lqr import lqr as lqr
    from gainsmith.api.outputs.cases import Case as Case
    from gainsmith.api.result import PIDGains as PIDGains
    from gainsmith.api.result import PlantRow as PlantRow
    from gainsmith.api.result import Result as Result
    from gainsmith.api.result import Stage as Stage
    from gainsmith.api.safe_inputs import Bounds as Bounds
    from gainsmith.api.stack_result import StackResult as StackResult
    from gainsmith.api.stack_result import Status as Status
    from gainsmith.api.sweep import sweep as sweep
    from gainsmith.certify.bounds import Check as Check
    from gainsmith.certify.margins import LoopMargins as LoopMargins
    from gainsmith.certify.margins import Margins as Margins
    from gainsmith.certify.margins import Mode as Mode
    from gainsmith.errors import GainsmithError as GainsmithError
    from gainsmith.errors import GainsmithWarning as GainsmithWarning
    from gainsmith.errors import InfeasibleError as InfeasibleError
    from gainsmith.errors import InputError as InputError
    from gainsmith.errors import NotFoundError as NotFoundError
    from gainsmith.io.progress import Progress as Progress
    from gainsmith.policies.families import Features as Features
    from gainsmith.policies.families import Gaussian as Gaussian
    from gainsmith.policies.families import Linear as Linear
    from gainsmith.policies.families import Network as Network
    from gainsmith.policies.families import Piecewise as Piecewise
    from gainsmith.policies.policy import Policy as Policy
    from gainsmith.policies.reduce import Controller as Controller
    from gainsmith.policies.structures import PID as PID
    from gainsmith.policies.structures import FixedOrder as FixedOrder
    from gainsmith.policies.structures import OutputFeedback as OutputFeedback
    from gainsmith.policies.structures import StateFeedback as StateFeedback
    from gainsmith.problem.cost import H2 as H2
    from gainsmith.problem.cost import Cost as Cost
    from gainsmith.problem.ensemble import Ensemble as Ensemble
    from gainsmith.problem.linearize import linearize as linearize
    from gainsmith.problem.plant import Plant as Plant
    from gainsmith.sampled.linear_source import PlantSimulator as PlantSimulator
    from gainsmith.sampled.simulator import Simulator as Simulator
    from gainsmith.sampled.transitions import Log as Log
    from gainsmith.sampled.verify import Verification as Verification


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"gainsmith.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gainsmith' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"gainsmith.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

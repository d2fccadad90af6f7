"""The result of a design."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gainsmith.api.check import Verdict, verdict
from gainsmith.api.presentable import Presentable, control_system
from gainsmith.arrays import Array, ComplexArray
from gainsmith.certify.bounds import Check
from gainsmith.certify.margins import Margins, Mode, modes
from gainsmith.policies.families import Gaussian, Piecewise
from gainsmith.policies.reduce import Controller
from gainsmith.policies.structures import StateFeedback
from gainsmith.problem.ensemble import Ensemble, members
from gainsmith.problem.plant import Plant


class Stage(NamedTuple):
    """One stage of the annealing, as it ended.

    Attributes
    ----------
    discount, cost
        The stage's discount, and the cost of its last gain under that discount.
    spectral_radius
        Of the real loop. In continuous time, of its flow over one unit of time.
    steps
        The gain updates in this stage.
    shift, growth
        `-log(discount) / 2` and `log(spectral_radius)`, which stay finite on fast plants.
    K
        The stage's last gain.
    """

    discount: float
    cost: float
    spectral_radius: float
    steps: int
    shift: float
    growth: float
    K: Array


class PIDGains(NamedTuple):
    """Gains in parallel form, and the standard form's `Ti = Kp / Ki` and `Td = Kd / Kp`.

    Each is a matrix, inputs by outputs. Ti is infinite without integral action.
    """

    Kp: Array
    Ki: Array
    Kd: Array
    Ti: Array
    Td: Array
    filter_time: float | None
    pairing: tuple[int, ...] | None
    """The output of each input, or None for a full multivariable controller."""


class PlantRow(NamedTuple):
    """How one plant fares. `abscissa` is its loop's growth rate per unit of time."""

    cost: float
    stable: bool
    abscissa: float
    poles: ComplexArray


class Stated(NamedTuple):
    """A problem as `design` was given it. `options` holds the keywords that shape the answer."""

    plant: Any
    cost: Any
    structure: Any
    options: dict[str, Any]


class Details(Protocol):
    """What a result works out only when asked."""

    @property
    def steps(self) -> int:
        """The gain updates in all stages."""

    def history(self) -> tuple[Stage, ...]:
        """Evaluate the stages."""

    def per_plant(self) -> tuple[PlantRow, ...]:
        """Tabulate the plants."""

    def lqr_bound(self) -> float | None:
        """Return the cost of the best full-state gain."""

    def controller(self) -> Controller:
        """Return the controller in state-space form."""


@dataclass(eq=False, repr=False)
class Result(Presentable):
    """A designed controller, checked.

    Attributes
    ----------
    K
        The gain in `law`.
    P
        The cost from state x is `x'Px`. The state includes any that a delay or the controller
        adds. An ensemble has one P for each plant.
    cost
        The expected cost, or the squared H2 norm.
    stable
        Whether the real, undiscounted loop is stable, for every plant.
    check
        The proof of a global optimum; None for a local one.
    warnings, notes
        The text of each warning that the design raised, and of each remark on how it was made.
    start_costs
        The confirmed cost that each start reached; infinite where it reached none.
    rows, columns
        The names of K's rows and columns, where they are known.
    pid
        The gains of a PID controller, else None.
    covariance
        Of a Gaussian policy's actions, else None.
    problem
        The plant, the cost, the structure and the options.
    """

    K: Array
    P: Array
    cost: float
    stable: bool
    check: Check | None
    discount: float
    method: str
    plant: Plant | Ensemble
    dt: float
    warnings: tuple[str, ...]
    _details: Details = field(repr=False)
    law: str = "u = -K x"
    notes: tuple[str, ...] = ()
    start_costs: tuple[float, ...] = ()
    rows: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    pid: PIDGains | None = None
    covariance: Array | None = None
    problem: Stated = None  # type: ignore[assignment]

    @property
    def optimum(self) -> str:
        """Either "global", which is proved, or "local", the best that the starts found."""
        return "local" if self.check is None else "global"

    @property
    def steps(self) -> int:
        """The gain updates in all stages."""
        return self._details.steps

    @cached_property
    def history(self) -> tuple[Stage, ...]:
        """The stages of the annealing that led to K."""
        return self._details.history()

    @cached_property
    def per_plant(self) -> tuple[PlantRow, ...]:
        """A row for each plant."""
        return self._details.per_plant()

    @cached_property
    def poles(self) -> ComplexArray:
        """The poles of the real, undiscounted loop. An ensemble has a row for each plant."""
        poles = [row.poles for row in self.per_plant]
        return np.array(poles) if isinstance(self.plant, Ensemble) else poles[0]

    @cached_property
    def lqr_bound(self) -> float | None:
        """A cost that no controller can beat: each plant's under its own best full-state gain."""
        return self._details.lqr_bound()

    @cached_property
    def controller(self) -> Controller:
        """The controller in state-space form, whatever its structure."""
        return self._details.controller()

    @property
    def measures_state(self) -> bool:
        """Whether the controller reads the state, and not the outputs."""
        return isinstance(self.problem.structure, StateFeedback | Gaussian | Piecewise | None)

    @property
    def operating_point(self) -> tuple[Array, Array]:
        """The measurements and the inputs that the law's signals are deviations from."""
        return members(self.plant)[0].operating_point(self.measures_state)

    @cached_property
    def verdict(self) -> Verdict:
        """What `check` finds on the design's own plants."""
        return verdict(self.plant, self.controller, self.measures_state, self.law)

    @property
    def margins(self) -> Margins:
        """The margins at the plant's inputs. For an ensemble, each is the worst."""
        return self.verdict.margins

    @property
    def fragile(self) -> bool:
        """Whether a small change in gain or phase would make a loop unstable."""
        return self.verdict.fragile

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The poles with their frequency and damping, the slowest first."""
        return modes(self.poles.ravel(), self.dt)

    def to_control(self) -> Any:
        """Return the controller as python-control's `StateSpace`, whose output is `-u`."""
        plant = members(self.plant)[0]
        return control_system(self.controller, plant.measured(self.measures_state), plant.inputs)

    def __repr__(self) -> str:
        return (
            f"Result({self.law}, {self.optimum} optimum, cost={self.cost:.9g}, "
            f"stable={self.stable}, K=\n{self.K})"
        )

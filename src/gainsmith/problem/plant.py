"""The linear plant."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.arrays import Array
from gainsmith.errors import InputError
from gainsmith.problem.inputs import MAX_ENTRY, number, real_array, shaped, signal_names
from gainsmith.problem.stack import COUNTING, common_count, stacked
from gainsmith.problem.systems import system_values


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Plant:
    """A linear plant: `x+ = Ax + Bu`, or `dx/dt = Ax + Bu`, with `y = Cx + Du`.

    Parameters
    ----------
    A, B
        Shapes (n, n) and (n, m). A single input's B may be flat. With a further axis in front,
        either is a stack of plants, which `design` gives one gain each. A stack is not copied.
    C, D
        Shapes (p, n) and (p, m). Without C the output is the state; D is zero by default.
    dt
        Required: the sample time, or 0 for continuous time.
    delay
        The time that an input takes to act, in the units of dt: one for all, or one for each.
    states, inputs, outputs
        Names for reports and error messages.
    x_eq, u_eq, y_eq
        The operating point that x, u and y are deviations from. Zero by default, but y_eq is then
        `C x_eq + D u_eq`.

    Examples
    --------
    >>> Plant([[0, 1], [0, 0]], [0, 1], dt=0, states=["position", "speed"])
    Plant(2 states, 1 input, continuous time)
    """

    A: Array
    B: Array
    dt: float
    C: Array | None = None
    D: Array | None = None
    delay: Array | None = None
    states: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    x_eq: Array | None = None
    u_eq: Array | None = None
    y_eq: Array | None = None

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        *,
        dt: float | None = None,
        delay: ArrayLike | None = None,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        x_eq: ArrayLike | None = None,
        u_eq: ArrayLike | None = None,
        y_eq: ArrayLike | None = None,
    ) -> None:
        if dt is None:
            raise InputError("dt is missing; give the sample time, or 0 for continuous time")
        dt = number("dt", dt, "the sample time, or 0 for continuous time", 0.0, MAX_ENTRY)
        try:
            A, B = real_array("A", A), real_array("B", B)
        except InputError:
            if not (
                stacks := {
                    k: x for k, y in (("A", A), ("B", B)) if (x := stacked(k, y)) is not None
                }
            ):
                raise
            others = {"C": C, "D": D, "delay": delay, "outputs": outputs}
            others |= {"x_eq": x_eq, "u_eq": u_eq, "y_eq": y_eq}
            if given := [name for name, x in others.items() if x is not None]:
                raise InputError(
                    f"a stack is for the full state, and takes no {' or '.join(given)}. For one "
                    "controller for all, use gs.Ensemble, or in a file set objective"
                ) from None
            if "A" in stacks and stacks["A"].shape[1] != stacks["A"].shape[2]:
                raise InputError(
                    f"A has shape {stacks['A'].shape}; expected square matrices, {COUNTING}"
                ) from None
            blanks = {"A": A, "B": B} | {k: np.zeros(x.shape[1:]) for k, x in stacks.items()}
            one = Plant(blanks["A"], blanks["B"], dt=dt, states=states, inputs=inputs)
            for name, stack in stacks.items():
                shaped(f"each {name}", stack[0], getattr(one, name).shape, "a matrix")
            self.__dict__.update(vars(one) | stacks, count=common_count(stacks))
            object.__setattr__(self, "__class__", Stack)
            return
        n = p = len(A) if A.ndim else 1
        m = B.shape[1] if B.ndim == 2 else B.size if n == 1 else 1
        m = 1 if B.shape == (1, n) and n > 1 else m  # For the message: it is a transposed column.
        A = shaped("A", A, (n, n), "a square matrix")
        B = shaped("B", B, (n, m), "with one row for each state")
        fields = self.__dict__  # Faster than the frozen class's own way to set fields.
        fields["A"], fields["B"], fields["dt"] = A, B, dt
        if C is not None:
            C = real_array("C", C)
            p = len(C) if C.ndim == 2 else C.size if n == 1 else 1
            fields["C"] = shaped("C", C, (p, n), "with one column for each state")
        if D is not None and ((D := real_array("D", D)).ndim or D):  # A plain 0 fits any shape.
            fields["D"] = shaped("D", D, (p, m), "outputs by inputs")
        if delay is not None and (lag := real_array("delay", delay)).any():
            if lag.size not in (1, m) or lag.min() < 0.0:
                raise InputError(f"delay is {lag}; expected a time of 0 or more, or one an input")
            fields["delay"] = np.broadcast_to(lag.ravel(), m)
        if not (states is None and inputs is None and outputs is None):
            fields["states"] = signal_names("states", states, n)
            fields["inputs"] = signal_names("inputs", inputs, m)
            fields["outputs"] = signal_names("outputs", outputs, p)
        if not (x_eq is None and u_eq is None and y_eq is None):
            for name, point, size in (("x_eq", x_eq, n), ("u_eq", u_eq, m), ("y_eq", y_eq, p)):
                if point is not None:
                    fields[name] = shaped(
                        name, real_array(name, point).ravel(), (size, 1), "a vector"
                    )[:, 0]

    @classmethod
    def of(cls, system: Any, *, dt: float | None = None, **more: Any) -> "Plant":
        """Return a system of python-control or `scipy.signal` as a plant, with its dt and names.

        Give `dt` if the system leaves it unspecified. Other keywords, such as `delay`, are added.
        """
        return cls(**system_values(system, dt) | more)

    def operating_point(self, of_state: bool) -> tuple[Array, Array]:
        """Return the state or the output at the operating point, and the input."""
        n, m = self.B.shape
        x, u = (np.zeros(k) if x is None else x for x, k in ((self.x_eq, n), (self.u_eq, m)))
        if of_state or self.y_eq is not None:
            return x if of_state or self.y_eq is None else self.y_eq, u
        return (x if self.C is None else self.C @ x) + (0.0 if self.D is None else self.D @ u), u

    def measured(self, of_state: bool) -> tuple[str, ...] | None:
        """Return the names of the state or of the outputs. Without C, the two are one."""
        if of_state:
            return self.states
        return self.outputs or (self.states if self.C is None else None)

    @property
    def continuous(self) -> bool:
        """Whether time is continuous."""
        return self.dt == 0.0

    def describe(self) -> str:
        """Return the plant's size and time base in words."""
        n, m = self.B.shape[-2:]
        time = "continuous time" if self.continuous else f"discrete time, dt = {self.dt:g}"
        if self.delay is not None:
            time += f", delay {', '.join(f'{x:g}' for x in dict.fromkeys(self.delay))}"
        return f"{n} state{'s' * (n != 1)}, {m} input{'s' * (m != 1)}, {time}"

    def __repr__(self) -> str:
        return f"Plant({self.describe()})"


class Stack(Plant):
    """What `Plant` becomes when A or B is a stack. A type of its own keeps single plants quick."""

    count: int

    def describe(self) -> str:
        """Return the stack's size and time base in words."""
        return f"{self.count:,} plants of {super().describe()}"


def longest_delay(plants: Iterable[Plant]) -> float:
    """Return the longest delay of any input of any plant."""
    return max((float(x.delay.max()) for x in plants if x.delay is not None), default=0.0)

"""A sampled linear controller as C, and the same arithmetic in Python for its test vectors."""

from dataclasses import dataclass

import numpy as np

from gainsmith.arrays import Array
from gainsmith.io.c_source import Program
from gainsmith.policies.reduce import settled_states

_OUTPUT = """\
    for (int i = 0; i < @NAME_NU; ++i) {
        real sum = 0;
        for (int j = 0; j < @NAME_NY; ++j) sum += D[i][j] * error[j];
%s        wanted[i] = TRIM[i] - sum;
    }
"""
_FROM_STATES = "        for (int k = 0; k < @NAME_NX; ++k) sum += C[i][k] * state->x[k];\n"
_FOLLOW = """\
    /* The derivative's filter moves with the set point, so that it sees only the measurement.
     * It starts at rest, or at the first measurement if the set point is no longer the design's. */
    for (int j = 0; j < @NAME_NY; ++j) {
        real first = state->setpoint[j] == SETPOINT[j] ? 0 : error[j];
        real moved = state->started ? state->followed[j] - state->setpoint[j] : first;
        for (int k = 0; k < @NAME_NX; ++k) state->x[k] += SETTLED[k][j] * moved;
        state->followed[j] = state->setpoint[j];
    }
    state->started = 1;
"""
_UPDATE = """\
    real change[@NAME_NX];
    for (int k = 0; k < @NAME_NX; ++k) {
        real sum = 0;
        int held = 0;
        for (int l = 0; l < @NAME_NX; ++l) sum += DRIFT[k][l] * state->x[l];
        for (int j = 0; j < @NAME_NY; ++j) sum += B[k][j] * error[j];
        for (int i = 0; i < @NAME_NU; ++i) {
            /* Anti-windup: an integrator stops while it would push an input past its limit. */
            real push = C[i][k] * sum;
            held |= push < 0 ? wanted[i] > u[i] : push > 0 && wanted[i] < u[i];
        }
        for (int i = 0; i < @NAME_NU; ++i) sum += TRACKING[k][i] * (wanted[i] - u[i]);
        change[k] = held && INTEGRATES[k] > 0 ? 0 : sum;
    }
    for (int k = 0; k < @NAME_NX; ++k) {
        /* Kahan's sum keeps changes below the state's last digit; volatile keeps it as written. */
        volatile real step = change[k] - state->carry[k];
        volatile real total = state->x[k] + step;
        volatile real taken = total - state->x[k];
        state->carry[k] = taken - step;
        state->x[k] = total;
    }
"""


@dataclass(frozen=True)
class Sampled:
    """`x += drift x + B e + tracking (wanted - u)` and `wanted = trim - C x - D e`.

    e is the measurement less the set point, and u is what is wanted, within the limits.
    """

    drift: Array
    B: Array
    C: Array
    D: Array
    tracking: Array
    setpoint: Array
    trim: Array
    limits: Array

    def run(self, measured: Array) -> Array:
        """Return the inputs for a sequence of measurements."""
        x, inputs, integrates = np.zeros(len(self.drift)), [], ~self.drift.any(1)
        for error in measured - self.setpoint:
            wanted = self.trim - self.C @ x - self.D @ error
            inputs.append(np.clip(wanted, *self.limits))
            change, excess = self.drift @ x + self.B @ error, wanted - inputs[-1]
            held = integrates & (excess[:, None] * self.C * change < 0.0).any(0)
            x = x + np.where(held, 0.0, change + self.tracking @ excess)
        return np.array(inputs)

    def program(self, derivative: bool) -> Program:
        """Return the C. With a `derivative`, the states that are no integrators are its filters."""
        constants = {"SETPOINT": self.setpoint, "TRIM": self.trim, "D": self.D}
        constants |= {"LOWEST": self.limits[0], "HIGHEST": self.limits[1]}
        if not len(self.drift):
            return Program(constants, _OUTPUT % "")
        constants |= {"DRIFT": self.drift, "B": self.B, "C": self.C, "TRACKING": self.tracking}
        constants["INTEGRATES"] = np.where(self.drift.any(1), 0.0, 1.0)
        program = Program(
            constants,
            _OUTPUT % _FROM_STATES,
            _UPDATE,
            members=(
                f"#define @NAME_NX {len(self.drift)} /* the controller's own states */\n"
                "    @name_real x[@NAME_NX], carry[@NAME_NX];\n"
            ),
            reset="    for (int k = 0; k < @NAME_NX; ++k) state->x[k] = state->carry[k] = 0;\n",
        )
        if derivative:
            program.constants["SETTLED"] = settled_states(self.drift, self.B)
            program.before = _FOLLOW + program.before
            program.members += "    @name_real followed[@NAME_NY];\n    int started;\n"
            program.reset += "    state->started = 0;\n"
        return program

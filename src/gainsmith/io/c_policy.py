"""A learned policy as C."""

import numpy as np

from gainsmith.io.c_source import Program
from gainsmith.policies.act import GIVEN, SPLIT
from gainsmith.policies.policy import Policy

_PLAIN = "    const real *z = error;\n"
_SPLIT = """\
    real z[@NAME_NZ];
    for (int j = 0; j < @NAME_NY; ++j) {
        z[j] = error[j] > 0 ? error[j] : 0;
        z[@NAME_NY + j] = error[j] < 0 ? error[j] : 0;
    }
"""
_GIVEN = "    real z[@NAME_NZ];\n    @name_features(error, z);\n"
_STACKED = """\
    real *z = state->z; /* Newest first: y, then each earlier y and u, less their centres. */
    for (int j = @NAME_NZ - 1; j >= @NAME_NY; --j) {
        int slot = (j - @NAME_NY) % (@NAME_NY + @NAME_NU);
        if (!state->started) z[j] = slot < @NAME_NY ? error[slot] : 0;
        else if (j >= 2 * @NAME_NY + @NAME_NU) z[j] = z[j - @NAME_NY - @NAME_NU];
        else z[j] = slot < @NAME_NY ? z[slot] : state->last[slot - @NAME_NY];
    }
    for (int j = 0; j < @NAME_NY; ++j) z[j] = error[j];
"""
_REMEMBER = """\
    for (int i = 0; i < @NAME_NU; ++i) state->last[i] = u[i] - REST[i];
    state->started = 1;
"""
_LINEAR = """\
    for (int i = 0; i < @NAME_NU; ++i) {
        real sum = 0;
        for (int j = 0; j < @NAME_NZ; ++j) sum += K[i][j] * z[j];
        wanted[i] = TRIM[i] - sum;
    }
"""
_HIDDEN = """\
    for (int h = 0; h < %d; ++h) {
        real level = B1[h];
        for (int j = 0; j < @NAME_NZ; ++j) level += W1[h][j] * z[j];
        level = %s;
        for (int i = 0; i < @NAME_NU; ++i) wanted[i] += W2[i][h] * level;
    }
"""


def policy_program(policy: Policy, real: str) -> Program:
    """Return the C of a policy's mean action."""
    (p, m, d, kind, hidden, relu), (K, trim, W1, b1, W2) = policy.form, policy.layers()
    constants = {"SETPOINT": policy.setpoint, "TRIM": trim, "K": K}
    constants |= {"LOWEST": policy.limits[0], "HIGHEST": policy.limits[1]}
    signals = _STACKED if policy.memory else {SPLIT: _SPLIT, GIVEN: _GIVEN}.get(kind, _PLAIN)
    program = Program(constants, signals + _LINEAR, members=f"#define @NAME_NZ {d} /* signals */\n")
    if kind == GIVEN:
        program.declarations = (
            "\n/* Yours to write: the policy's features of the measurements. */\n"
            "void @name_features(const @name_real y[@NAME_NY], @name_real z[@NAME_NZ]);\n"
        )
    if policy.memory:
        constants["REST"] = np.array(policy.centre[2 * p : 2 * p + m])
        program.members += "    @name_real z[@NAME_NZ], last[@NAME_NU];\n    int started;\n"
        program.reset, program.after = "    state->started = 0;\n", _REMEMBER
    if hidden:
        constants |= {"W1": W1, "B1": b1, "W2": W2}
        function = "level > 0 ? level : 0" if relu else f"tanh{'f' * (real == 'float')}(level)"
        program.before += _HIDDEN % (hidden, function)
        program.includes = "" if relu else "#include <math.h>\n"
    return program

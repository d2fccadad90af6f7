"""C99 text for a controller: a header, a source and a test, with no heap and no globals to set."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gainsmith import __version__
from gainsmith.arrays import Array
from gainsmith.errors import InputError

_HEADER = """\
/* @name: a controller written by gainsmith {version}.
{about}
 */
#ifndef @NAME_H
#define @NAME_H

#ifdef __cplusplus
extern "C" {{
#endif

#define @NAME_NY {p} /* measurements */
#define @NAME_NU {m} /* inputs to the plant */
{sample_time}
typedef {real} @name_real;

typedef struct {{
    @name_real setpoint[@NAME_NY]; /* Change it between steps to move the target. */
{members}}} @name_state;

/* Put the set point at the design's, and clear the memory. Call it first. */
void @name_init(@name_state *state);

/* Clear the memory, and keep the set point. */
void @name_reset(@name_state *state);

/* Take one sample's measurements y, and write the inputs u. Returns 0; or 1, with the memory
 * untouched and u at its trim, if a measurement is not finite. */
int @name_step(@name_state *state, const @name_real y[@NAME_NY], @name_real u[@NAME_NU]);
{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
/* @name: written by gainsmith, which replaces this file at each export. */
#include "@name.h"

#include <float.h>
{includes}
typedef @name_real real;

{constants}
void @name_reset(@name_state *state)
{{
{reset}}}

void @name_init(@name_state *state)
{{
    for (int j = 0; j < @NAME_NY; ++j) state->setpoint[j] = SETPOINT[j];
    @name_reset(state);
}}

static real limited(int i, real value)
{{
    return value < LOWEST[i] ? LOWEST[i] : value > HIGHEST[i] ? HIGHEST[i] : value;
}}

int @name_step(@name_state *state, const real y[@NAME_NY], real u[@NAME_NU])
{{
    real error[@NAME_NY], wanted[@NAME_NU];
    for (int j = 0; j < @NAME_NY; ++j) {{
        error[j] = y[j] - state->setpoint[j];
        if (!(error[j] >= -{largest} && error[j] <= {largest})) {{
            for (int i = 0; i < @NAME_NU; ++i) u[i] = limited(i, TRIM[i]);
            return 1;
        }}
    }}
{before}    for (int i = 0; i < @NAME_NU; ++i) u[i] = limited(i, wanted[i]);
{after}    return 0;
}}
"""

_TEST = """\
/* Test vectors written by gainsmith. Build with @name.c; the exit code is 0 if all match. */
#include "@name.h"

#include <stdio.h>

typedef @name_real real;

{constants}
int main(void)
{{
    @name_state state;
    real u[@NAME_NU];
    @name_init(&state);
    for (int k = 0; k < {steps}; ++k) {{
        @name_step(&state, MEASURED[k], u);
        for (int i = 0; i < @NAME_NU; ++i) {{
            real miss = u[i] - EXPECTED[k][i];
            if (!(miss >= -TOLERANCE[i] && miss <= TOLERANCE[i])) {{
                printf("step %d, input %d: got %g, expected %g\\n", k, i, (double)u[i],
                       (double)EXPECTED[k][i]);
                return 1;
            }}
        }}
    }}
    puts("@name: all {steps} steps match");
    return 0;
}}
"""


@dataclass
class Program:
    """The parts of a controller that differ by its kind. `@name` stands for its prefix.

    `before` computes `wanted` from `error`; `after` updates the memory once `u` is known.
    """

    constants: dict[str, Array]
    before: str
    after: str = ""
    members: str = ""
    reset: str = "    (void)state;\n"
    includes: str = ""
    declarations: str = ""
    about: list[str] = field(default_factory=list)
    vectors: dict[str, Array] = field(default_factory=dict)
    dt: float | None = None


def valid_name(name: Any) -> str:
    """Return a prefix for C's names."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,40}", name):
        raise InputError(f"name is {name!r:.60}; expected a C identifier, such as 'pitch_loop'")
    return name


def rounded(values: Any, real: str) -> Array:
    """Return values as the C type would hold them."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32 if real == "float" else np.float64).astype(np.float64)


def quoted(text: str) -> str:
    """Return text that cannot end a comment, start one, or form a trigraph."""
    return re.sub(r"[*?@]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))


def _literal(value: float, real: str) -> str:
    if math.isinf(value):
        return "-" * (value < 0.0) + ("FLT_MAX" if real == "float" else "DBL_MAX")
    return f"{np.float32(value)!s}f" if real == "float" else repr(value)


def _braced(values: Any, real: str) -> str:
    if not isinstance(values[0], list):
        cells = [_literal(value, real) for value in values]
        return (
            "{"
            + ",\n     ".join(", ".join(cells[i : i + 6]) for i in range(0, len(cells), 6))
            + "}"
        )
    return "{\n" + "".join(f"    {_braced(row, real)},\n" for row in values) + "}"


def _constants(arrays: dict[str, Array], real: str) -> str:
    lines = []
    for name, array in arrays.items():
        values = rounded(array, real)
        if not np.isfinite(values).all() and name not in ("LOWEST", "HIGHEST"):
            raise InputError(f"{name} overflows a {real}; use precision='double', or other units")
        sizes = "".join(f"[{size}]" for size in values.shape)
        lines.append(f"static const real {name}{sizes} = {_braced(values.tolist(), real)};\n")
    return "".join(lines)


def files(program: Program, name: str, real: str) -> dict[str, str]:
    """Return the text of each file, by its name."""
    parts = vars(program) | {
        "version": __version__,
        "about": "\n".join(f" * {line}".rstrip() for line in ["", *program.about]),
        "p": len(program.constants["SETPOINT"]),
        "m": len(program.constants["TRIM"]),
        "real": real,
        "largest": _literal(math.inf, real),
        "constants": _constants(program.constants, real),
        "sample_time": f"#define @NAME_DT {program.dt!r} /* the sample time */\n"
        * bool(program.dt),
    }
    vectors = {
        "constants": _constants(program.vectors, real),
        "steps": len(program.vectors["MEASURED"]),
    }
    texts = {
        ".h": _HEADER.format(**parts),
        ".c": _SOURCE.format(**parts),
        "_test.c": _TEST.format(**vectors),
    }
    return {
        name + ending: text.replace("@name", name).replace("@NAME", name.upper())
        for ending, text in texts.items()
    }

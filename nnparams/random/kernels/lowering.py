"""Python to LLVM IR, by numba's front end. All that leans on numba's internals is here.

`numba.njit` would also optimise and assemble every helper for the host, one by one. Stopping at
the IR is several times quicker, and leaves it fit for any target.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Function = Callable[..., Any]

_INTERLEAVE_HINT = """
!900 = distinct !{!900, !901}
!901 = !{!"llvm.loop.interleave.count", i32 4}
"""

_interleaved: set[Function] = set()
_ir_by_symbol: dict[str, str] = {}
_lowered: dict[tuple[Function, tuple[Any, ...]], Any] = {}


def _lower(function: Function, argument_types: tuple[Any, ...]) -> Any:
    if (function, argument_types) not in _lowered:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.error_model = "numpy"  # no checks for division by zero
        flags.debuginfo = False
        result = compiler.compile_extra(
            cpu_target.typing_context, cpu_target.target_context, function, argument_types, None, flags, {}
        )
        text = result.library.get_llvm_str()
        if function in _interleaved:  # LLVM reads the hint from the loop's branch, and ignores it on others
            text = re.sub(r"(?m)^  br .*", r"\g<0>, !llvm.loop !900", text) + _INTERLEAVE_HINT
        _ir_by_symbol[result.fndesc.mangled_name] = text
        _lowered[function, argument_types] = result
    return _lowered[function, argument_types]


def inlined(function: Function) -> Function:
    """Make `function` callable from kernel code, for any argument types."""

    def specialise(_: Any, *argument_types: Any) -> Any:
        result = _lower(function, argument_types)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)[1]

        return result.signature, emit

    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [context, *inspect.signature(function).parameters.values()]
    specialise.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    specialise.__name__ = function.__name__
    return intrinsic(specialise)


def interleaved(function: Function) -> Function:
    """`inlined`, for a function of one loop, which then works on four vectors at a time.

    A sampler is one long chain of dependent steps, so one vector alone leaves the core waiting.
    """
    _interleaved.add(function)
    return inlined(function)


def compile_module(
    entry: str, body: Function, argument_types: tuple[Any, ...], machine: llvm.TargetMachine
) -> Any:
    """One module, optimised for `machine`, with `body` and all that it calls behind the function `@fill`.

    `entry` defines `@fill`. It calls `@body` as numba does: a pointer for the result and one for an
    exception come before the arguments, and a status is returned.
    """

    def parse(text: str) -> Any:
        part = llvm.parse_assembly(text)
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
        return part

    with global_compiler_lock:
        symbol = _lower(body, argument_types).fndesc.mangled_name
        module = parse(entry.replace("@body", f'@"{symbol}"'))
        # A builtin that numba compiles apart, such as `min`, fails here instead of crashing later.
        while missing := [f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."]:
            for name in missing:
                module.link_in(parse(_ir_by_symbol[name]))
    for value in (*module.functions, *module.global_variables):
        if value.name != "fill" and not value.is_declaration:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return module

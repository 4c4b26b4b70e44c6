"""Shorter compiler pipelines, for code that is plain loops vectorised by hand.

They take seconds off the wait at the first fit. They rest on numba's internals, which is why
pyproject.toml bounds its version.
"""

from typing import Any

from numba.core import lowering, typed_passes, untyped_passes
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass

# These look for closures and array expressions.
_UNUSED = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)


class _Lower(lowering.Lower):
    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        self.function.attributes.add("optsize")  # LLVM then neither unrolls nor vectorises.
        if not fndesc.inline:  # Each stage's loops get all the registers.
            self.function.attributes.add("noinline")


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "gmm_em_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        if not state.flags.no_cpython_wrapper:
            return super().run_pass(state)
        # A stage is optimised and made machine code only once, in the kernel that links it in.
        library = state.library = state.targetctx.codegen().create_library(state.func_id.func_name)
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        state.flags.no_compile = True
        super().run_pass(state)
        state.cr = state.cr._replace(cfunc=[].copy)  # Any new builtin, to file the stage under.
        state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [library])
        return True


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if step not in _UNUSED
        ]
        manager.finalize()
        return [manager]

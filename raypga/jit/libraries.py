"""Code libraries that omit the LLVM work that a kernel does not need.

numba optimizes each function and generates its machine code, and then does both again in every caller, which links a
copy. A callee's own machine code is never run, so a `LinkOnlyLibrary` keeps only its intermediate representation.
"""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_ENVIRONMENT_PREFIX, _WRAPPER_PREFIX = "_ZN08NumbaEnv", "_ZN7cpython"


class KernelLibrary(JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        """A Python wrapper is long, and mostly calls into numba's runtime, so optimizing it gains nothing."""
        for function in module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Skip numba's function passes, which the module passes repeat."""
        module.data_layout = self._codegen._data_layout


class LinkOnlyLibrary(KernelLibrary):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        """Only remove dead code, with the addresses that would prevent caching. The caller optimizes its copy."""
        manager = binding.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_aggressive_dce_pass()
        manager.add_global_dead_code_eliminate_pass()
        manager.run(self._final_module, self._codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        """Keep the functions for linking, and load only the variables through which numba passes their environments."""
        self._finalize_dynamic_globals()
        self._finalized = True
        self._get_module_for_linking()
        module = self._codegen._create_empty_module(self.name)
        for variable in self._final_module.global_variables:
            if variable.name.startswith(_ENVIRONMENT_PREFIX):
                pointer = ir.GlobalVariable(module, ir.IntType(8).as_pointer(), variable.name)
                pointer.linkage, pointer.initializer = "common", pointer.value_type(None)
        self._final_module = binding.parse_assembly(str(module))
        super()._finalize_final_module()


class KernelCompiler(Compiler):
    library_class = KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class LinkOnlyCompiler(KernelCompiler):
    library_class = LinkOnlyLibrary

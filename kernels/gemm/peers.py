"""Every way to ask cuBLAS for the product."""

from dataclasses import replace

from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import GemmEx, Matmul, Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..common import epilogue
from ..common.libraries import WORKSPACE

DEFAULT, AUTOTUNE = -1, 999  # cublasGemmAlgo_t
OLD_IDS = tuple(range(99, 116))


def _program(step: GemmEx | Matmul, case: Case) -> Program:
    """cuBLAS may round the parts of a split sum to the output's type."""
    step = replace(step, layout=str(case.options["layout"]), batch=case.shape["batch"])
    return Program((step,), (WORKSPACE,), accuracy="rounded_parts")


def gemm_ex(case: Case, algorithm: int) -> Program:
    epilogue.require_none(case.options)
    return _program(GemmEx("x", "w", "y", WORKSPACE.name, algorithm), case)


def cublaslt(case: Case, params: Params, card: Card) -> Program:
    search_s = float(params.get("seconds", 0))
    step = Matmul("x", "w", "y", WORKSPACE.name, search_s=search_s)
    return _program(epilogue.in_cublaslt(step, case), case)


PEERS = (
    Variant("cublas", None, lambda case, *_: gemm_ex(case, DEFAULT), kind="peer"),
    Variant(
        "cublas_autotune",
        None,
        lambda case, *_: gemm_ex(case, AUTOTUNE),
        kind="peer",
        dispatchable=False,  # cuBLAS would tune again in the caller's process.
    ),
    Variant(
        "cublas_old_ids",
        None,
        lambda case, params, _: gemm_ex(case, params["id"]),
        {"id": Parameter(OLD_IDS[0], OLD_IDS)},
        ({"id": OLD_IDS},),
        kind="peer",
        on_request=True,
        dispatchable=False,
    ),
    Variant("cublaslt", None, cublaslt, kind="peer"),
    Variant(
        "cublaslt_search",
        None,
        cublaslt,
        {"seconds": Parameter(5, minimum=1)},
        kind="peer",
        on_request=True,
    ),
)

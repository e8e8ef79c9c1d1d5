"""The launches of tma_wgmma.cu."""

from ridgepoint.errors import require
from ridgepoint.spec.arguments import NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program
from ridgepoint.spec.variant import Variant

from ..common import bias, epilogue
from ..gemm_pipeline.instances import Family, parameters
from ..gemm_pipeline.padding import Padding
from ..gemm_pipeline.pipeline import pipeline_for, waiting
from ..gemm_pipeline.structs import Divisor, divisor
from ..gemm_pipeline.tiling import Gemm
from ..gemm_pipeline.tuning import FOR_LARGE_SHAPES, Tuning
from .problem import operands, sizes

FAMILY = Family("tma_wgmma", "accumulating", on_request=(144, 160, 208, 224))


class BatchedOutput(Struct):
    values: Pointer
    m: int
    n: int
    pitch: int
    tiles_of_a_matrix: Divisor


class Arguments(Struct):
    y: BatchedOutput
    bias: Pointer | None
    residual: Pointer | None
    residual_pitch: int


class Maps(Struct):
    w: TensorMap | NoMap
    x: TensorMap
    y: TensorMap | NoMap


def takes(options: Params, params: Params) -> None:
    require(options["dtype"] != "fp32", "needs fp16 or bf16")
    can_pack = options["layout"] in ("nt", "tt")
    require(params["weights"] == "row_major" or can_pack, "needs the layout nt or tt to pack")
    by_tma = params["store"] == "tma"
    require(not (by_tma and epilogue.is_gated(options)), "needs the store direct for swiglu")


def gemm_of(case: Case, params: Params) -> Gemm:
    (m, n, k, batch), options = sizes(case), case.options
    layout = str(options["layout"])
    # A transposed x is loaded in boxes of 64 rows, which a wide tile's height does not fit.
    tiles = FAMILY.tall_tiles(
        Tuning.of(params), not epilogue.is_gated(options), takes_wide=layout[0] == "n"
    )
    return Gemm(m, n, k, str(options["dtype"]), FAMILY.loop, tiles, batch=batch, layout=layout)


def program(case: Case, params: Params, card: Card) -> Program:
    gemm, is_packed = gemm_of(case, params), params["weights"] == "packed"
    require(gemm.batch == 1 or not is_packed, "needs row-major weights for a batch")
    x, w, *_, y = case.with_pitches(operands(case))
    padding = Padding((x, y) if is_packed else (x, w, y))
    site = waiting(case.site) if padding.copies("w") else case.site
    pipeline = pipeline_for(gemm, Tuning.of(params), site, card)
    tiles = divisor(pipeline.tiling.rows_of_a_matrix * pipeline.tiling.share_m)
    x_map, y = pipeline.x_map(padding["x"].name), padding["y"]
    output = BatchedOutput(
        values=Pointer(y.name), m=gemm.m, n=gemm.n, pitch=y.row_pitch, tiles_of_a_matrix=tiles
    )
    # The kernel prefetches this map even for packed weights, so it must be valid.
    w_map = x_map if is_packed else pipeline.weights_map(padding["w"].name)
    maps = Maps(w=w_map, x=x_map, y=pipeline.y_map(y.name))
    arguments = Arguments(
        y=output,
        bias=bias.pointer(case),
        residual=epilogue.residual_pointer(case),
        residual_pitch=case.pitch("residual", case.shape["N"]),
    )
    return padding.around(pipeline.program(FAMILY, arguments, maps, w))


VARIANT = Variant(
    "tma_wgmma",
    "gemm/tma_wgmma.cu",
    program,
    parameters(FAMILY, fewest_stages=2) | FOR_LARGE_SHAPES,
    (
        {},
        {
            "schedule": "data_parallel",
            "consumers": "cooperative",
            "tile_m": 128,
            "tile_n": [128, 256],
            "cluster": ["1x1", "1x2", "2x1"],
            "group_m": [8, 1],  # With a short K, the order of the writes decides the time.
        },
        {"consumers": "ping_pong", "tile_m": [64, 128], "cluster": "1x1", "group_m": [8, 4, 2]},
    ),
    series=("weights",),
    compiled_options=("layout",),
    serves_ranges=True,
    instances=FAMILY.definitions,
    only_arch="sm_90a",
    takes=takes,
)

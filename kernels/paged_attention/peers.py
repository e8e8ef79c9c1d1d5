"""cuDNN's paged attention, PyTorch's on a dense copy of the cache, and FlashInfer's two kernels."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ridgepoint.catalog.arrays import TORCH, on_stream, torch_tensor
from ridgepoint.catalog.bound_function import BoundFunction
from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Binding, ExternalCall, Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Package, Variant

from .problem import operands, sizes, softmax_scale

Call = Callable[[], Any]
Tensors = dict[str, Any]
Plan = Callable[[Case, Params, Binding, Tensors], Call]

CUDNN = Package("nvidia-cudnn-frontend", "pip install nvidia-cudnn-frontend==1.18.0")
FLASHINFER_BYTES = 256 << 20


def _bind(
    plan: Plan, case: Case, params: Params, names: Iterable[str], binding: Binding
) -> Callable[[], None]:
    tensors = {name: torch_tensor(binding, name) for name in names}
    with on_stream(binding, uses_torch=True):
        enqueue = plan(case, params, binding, tensors)

    def call() -> None:
        with on_stream(binding, uses_torch=True):
            enqueue()

    return call


def _program(plan: Plan, prepares: bool, case: Case, params: Params, card: Card) -> Program:
    """With `prepares`, the peer reads its inputs when it is bound."""
    names = [operand.name for operand in operands(case)]
    return Program((ExternalCall(partial(_bind, plan, case, params, names), prepares),))


def cudnn_step(case: Case, y: str) -> ExternalCall:
    """cuDNN's paged attention as one step of a program. It reads buffers named like
    paged_attention's operands, and writes the buffer named `y`."""

    def plan(case: Case, params: Params, binding: Binding, t: Tensors) -> Call:
        s = sizes(case)
        shape = (s.sequences, s.queries, s.heads, s.head_size)
        return _cudnn(case, params, binding, t | {"q": t["q"].view(shape), "y": t[y].view(shape)})

    uses = ("q", "k_cache", "v_cache", "page_table", "seq_lens", y)
    return ExternalCall(partial(_bind, plan, case, {}, uses), name="cuDNN", uses=uses)


def _kept(binding: Binding, key: Any, make: Callable[[], Any]) -> Any:
    if key not in binding.kept:
        binding.kept[key] = make()
    return binding.kept[key]


def _by_head(case: Case, cache: Any) -> Any:
    """A view, as [page, head, token, D]."""
    return cache.transpose(1, 2) if case.options["layout"] == "nhd" else cache


def _takes_one_query(options: Params, params: Params) -> None:
    require(
        options["queries"] == 1 and not options["window"], "is set up for one query and no window"
    )


def takes_16_bits(options: Params, params: Params) -> None:
    require(options["cache_dtype"] != "e4m3", "takes no FP8 cache beside a q of 16 bits")
    _takes_one_query(options, params)


def _cudnn(case: Case, params: Params, binding: Binding, t: Tensors) -> Call:
    import cudnn
    import torch

    s = sizes(case)
    table, y = t["page_table"].view(s.sequences, 1, -1, 1), t["y"].transpose(1, 2)
    given = {
        "q": t["q"].transpose(1, 2),
        "k": _by_head(case, t["k_cache"]),
        "v": _by_head(case, t["v_cache"]),
        "seq_len_q": _kept(binding, "ones", lambda: torch.ones_like(t["seq_lens"])).view(
            -1, 1, 1, 1
        ),
        "seq_len_kv": t["seq_lens"].view(-1, 1, 1, 1),
        "paged_attention_k_table": table,
        "paged_attention_v_table": table,
    }

    def build() -> tuple[Any, ...]:
        handle, wide = cudnn.create_handle(), cudnn.data_type.FLOAT
        graph = cudnn.pygraph(intermediate_data_type=wide, compute_data_type=wide, handle=handle)
        nodes = {
            name: graph.tensor(
                dim=list(each.shape), stride=list(each.stride()), data_type=each.dtype
            )
            for name, each in given.items()
        }
        result, _ = graph.sdpa(
            **nodes,
            generate_stats=False,
            attn_scale=softmax_scale(case),
            use_padding_mask=True,
            paged_attention_max_seq_len_kv=s.table_width * s.page,
        )
        result.set_output(True).set_dim(list(y.shape)).set_stride(list(y.stride()))
        result.set_data_type(y.dtype)
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        room = y.new_zeros(max(16, graph.get_workspace_size()), dtype=torch.uint8)
        return handle, graph, room, [*nodes.values(), result]

    handle, graph, room, nodes = _kept(binding, ("cudnn", repr(case)), build)
    bound = dict(zip(nodes, [*given.values(), y], strict=True))

    def call() -> None:
        cudnn.set_stream(handle=handle, stream=binding.stream)
        graph.execute(bound, room, handle=handle)

    return call


def _bind_sdpa(case: Case, params: Params, binding: Binding) -> Callable[[], None]:
    """The gathering of the pages is left out of its time."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    def dense(name: str) -> Any:
        cache, table = torch_tensor(binding, name), torch_tensor(binding, "page_table")
        gathered = _by_head(case, cache)[table].transpose(1, 2).flatten(2, 3)
        return gathered[:, :, : case.shape["S"]].contiguous()

    key = ("dense", binding.addresses["k_cache"])
    with on_stream(binding, uses_torch=True):
        k, v = _kept(binding, key, lambda: (dense("k_cache"), dense("v_cache")))
    backend = getattr(SDPBackend, f"{params['backend'].upper()}_ATTENTION")

    def attend(q: Any) -> Any:
        with sdpa_kernel(backend):
            options = {"scale": softmax_scale(case), "enable_gqa": True}
            return scaled_dot_product_attention(q.transpose(1, 2), k, v, **options).transpose(1, 2)

    return BoundFunction(Path(__file__), attend, {}, binding)


def _sdpa(case: Case, params: Params, card: Card) -> Program:
    return Program((ExternalCall(partial(_bind_sdpa, case, params), prepares=True),))


def _takes_equal_lengths(options: Params, params: Params) -> None:
    require(options["lengths"] == "equal", "takes equal lengths only")
    takes_16_bits(options, params)


def _flashinfer(case: Case, params: Params, binding: Binding, t: Tensors) -> Call:
    """It takes the scales as numbers, and its `fa2` plans from the lengths on the host."""
    import torch
    from flashinfer import decode

    s, layout = sizes(case), str(case.options["layout"]).upper()
    q, y, caches, lengths = t["q"][:, 0], t["y"][:, 0], (t["k_cache"], t["v_cache"]), t["seq_lens"]
    k_scale, v_scale = (float(t.get(f"{name}_scale", 1)) for name in "kv")
    zeros = partial(q.new_zeros, FLASHINFER_BYTES, dtype=torch.uint8)
    room, common = (
        _kept(binding, params["kernel"], zeros),
        {"out": y, "enable_pdl": binding.chained},
    )
    scale = softmax_scale(case) * k_scale
    if params["kernel"] == "xqa":
        given = (q, caches, room, t["page_table"], lengths, s.table_width * s.page)
        scales = {"bmm1_scale": scale, "bmm2_scale": v_scale}
        return partial(
            decode.xqa_batch_decode_with_kv_cache, *given, kv_layout=layout, **scales, **common
        )
    held = (lengths + s.page - 1) // s.page
    pages = t["page_table"][torch.arange(s.table_width, device=q.device) < held[:, None]]
    starts = torch.nn.functional.pad(held.cumsum(0), (1, 0)).int()
    wrapper = decode.BatchDecodeWithPagedKVCacheWrapper(
        room, layout, use_tensor_cores=True, backend="fa2"
    )
    types = {"q_data_type": q.dtype, "kv_data_type": caches[0].dtype, "o_data_type": y.dtype}
    heads = (s.heads, s.key_heads, s.head_size, s.page)
    wrapper.plan(starts, pages, (lengths - 1) % s.page + 1, *heads, sm_scale=scale, **types)
    return partial(wrapper.run, q, caches, v_scale=None if v_scale == 1 else v_scale, **common)


PEERS = (
    Variant(
        "cudnn",
        None,
        partial(_program, _cudnn, False),
        kind="peer",
        takes=takes_16_bits,
        package=CUDNN,
    ),
    Variant(
        "pytorch",
        None,
        _sdpa,
        {"backend": Parameter("cudnn", ("cudnn", "flash"))},
        ({"backend": ["cudnn", "flash"]},),
        kind="peer",
        takes=_takes_equal_lengths,
        package=TORCH,
    ),
    Variant(
        "flashinfer",
        None,
        partial(_program, _flashinfer, True),
        {"kernel": Parameter("xqa", ("xqa", "fa2"))},
        ({"kernel": ["xqa", "fa2"]},),
        kind="peer",
        takes=_takes_one_query,
        package=Package("flashinfer-python", "pip install flashinfer-python==0.7.8.post1"),
    ),
)

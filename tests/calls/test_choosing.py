"""Which table holds, what a call takes from it, and the workspace that the choice needs."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ridgepoint import calls
from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import require
from ridgepoint.files import project_root
from ridgepoint.runtime.choice import Table, choose, table_for
from ridgepoint.spec.buffers import Role
from ridgepoint.spec.card import CPU, Card
from ridgepoint.spec.launch import Launch
from ridgepoint.spec.site import Site
from ridgepoint.store.dispatch import read_dispatch_table
from support.libraries import integers
from tools.figures import RECORDING

H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")
RECORDED = read_dispatch_table(project_root() / RECORDING / "dispatch.json")
STREAM_K = {"schedule": "stream_k", "tile_n": 16, "blocks": 3, "cluster": "1x1"}
X, W = integers((3, 1024), "bf16") * (np.arange(1024) % 32 == 0), integers((32, 1024), "bf16")


def table(tmp_path, *ranking, **keys):
    ranking = [{"variant": "tma_wgmma", "mode": "serial", "time_us": 1} | each for each in ranking]
    entry = {"operation": "gemm", "shape": {"M": 3, "N": 32, "K": 1024, "batch": 1}}
    entry |= {"options": {"dtype": "bf16", "layout": "nt"}, "ranking": ranking}
    content = {
        "format_version": 1,
        "card": "cpu",
        "versions": {},
        "commits": [],
        "entries": [entry],
    }
    (tmp_path / "table.json").write_text(json.dumps(content | keys))
    return tmp_path / "table.json"


def choice_for(operation, case, card, table, chained=False, packed=(), **keywords):
    """As a call with these keywords and Packed weights would choose."""
    weights = (each.name for each in operation.buffers(case) if each.role is Role.CONSTANT)
    changing = tuple(name for name in weights if chained and name not in packed)
    opt_ins = {name: keywords.pop(name, False) for name in ("atomic", "fast_accumulation")}
    site = Site(chained, changing, packed=tuple(packed), **opt_ins)
    return choose(operation, replace(case, site=site), card, table, **keywords)


def run(context, x=X, w=W, **keywords):
    y = integers((len(x), 32), "bf16")
    choice = calls.prepare(calls.gemm, context, x, w, y, **keywords)
    calls.gemm(context, x, w, y, **keywords)
    assert (y == x.astype(float) @ W.astype(float).T).all()
    return choice


def test_what_is_not_safe_anywhere_must_be_asked_for(tmp_path):
    path = table(
        tmp_path,
        {"params": {"stages": 2, "weights": "packed"}},
        {"params": {"stages": 3}, "mode": "chained"},
        {"params": {"stages": 4, "reduction": "atomic"} | STREAM_K},
        {"params": {"stages": 5}},
    )
    context = calls.open_context("cpu", table=path)
    asked = ({"w": calls.Packed(W)}, {"chained": True}, {"atomic": True}, {})
    assert [run(context, **each).params["stages"] for each in asked] == [2, 3, 4, 5]
    fresh = calls.open_context("cpu", table=path)  # A range of M leaves out what the table lists.
    assert [run(fresh, X[:m]).source for m in (2, 3, 2)] == ["heuristic", "table", "heuristic"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"card": "NVIDIA H200"}, "for the card NVIDIA H200"),
        ({"versions": {"cublas": "12.0.0"}}, "for cuBLAS 12"),
    ],
)
def test_a_table_from_elsewhere_is_not_used_and_says_so(tmp_path, keys, message):
    with pytest.warns(calls.TableWarning, match=message):
        context = calls.open_context("cpu", table=table(tmp_path, {"params": {}}, **keys))
    assert run(context).source == "heuristic"


@pytest.mark.parametrize(
    "choice", [{"variant": "gone", "params": {}}, {"params": {"nvcc_flags": "$(a)"}}]
)
def test_a_choice_that_this_release_cannot_call_is_passed_over(tmp_path, choice):
    context = calls.open_context("cpu", table=table(tmp_path, choice, {"params": {"stages": 2}}))
    with pytest.warns(calls.TableWarning, match="passed over"):
        assert run(context).params["stages"] == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"format_version": 2}, "format version 2"), ({"entries": [{}]}, "entries.0.operation")],
)
def test_a_table_that_cannot_be_read_is_refused(tmp_path, keys, message):
    with pytest.raises(ValueError, match=f"^table: .*{message}"):
        calls.open_context("cpu", table=table(tmp_path, **keys))


def test_the_recorded_table_serves_on_its_card_and_with_its_cublas_only(tmp_path):
    cublas = RECORDED.versions["cublas"]
    assert table_for(H100, cublas, None) == Table("recorded", RECORDED)
    with pytest.warns(calls.TableWarning):
        assert table_for(H100, cublas, table(tmp_path)) == Table("recorded", RECORDED)
    with pytest.warns(calls.TableWarning):
        assert table_for(H100, "13.99.0", None) is None


def test_every_recorded_entry_has_a_choice_that_is_safe_anywhere():
    assert RECORDED.entries
    recorded = Table("recorded", RECORDED)
    for entry in RECORDED.entries:
        operation = load_operation(entry.operation)
        case = operation.case(*entry.shape.values(), **entry.options)
        chosen = choice_for(operation, case, H100, recorded)
        assert not (chosen.chained or chosen.program.prepare)
        all_repack = all(
            (entry.operation, ranked.variant) == ("gemm_w4", "tma_wgmma")
            or ranked.params.get("weights") == "packed"
            for ranked in entry.ranking
        )
        all_chain = all(ranked.mode == "chained" for ranked in entry.ranking)
        assert chosen.source == ("heuristic" if all_repack or all_chain else "recorded")


def test_a_saved_algorithm_needs_the_alignment_that_it_was_chosen_with(tmp_path):
    saved = {"variant": "cublaslt", "params": {}, "algorithms": ["ab" * 64]}
    found, gemm = read_dispatch_table(table(tmp_path, saved)), load_operation("gemm")
    given = (gemm, gemm.case(3, 32, 1024, 1, dtype="bf16"), H100, Table("table", found))
    assert choice_for(*given).program.steps[0].algorithm == "ab" * 64
    assert choice_for(*given, is_aligned=False).variant.name == "cublas"


def aligned(nbytes):
    memory = np.zeros(nbytes + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:nbytes]


def test_each_stream_has_a_workspace_of_its_own_which_may_be_the_callers(tmp_path):
    context = calls.open_context("cpu", table=table(tmp_path, {"params": STREAM_K}))
    nbytes, stream = run(context).workspace_bytes, context.new_stream()
    calls.lend_workspace(context, lent := aligned(nbytes), stream)
    run(context)
    assert not lent.any()
    with context.using(stream):
        run(context)
        assert lent.any()
        calls.lend_workspace(context, aligned(256))
        with pytest.raises(ValueError, match=f"^workspace: has 256 bytes, .* needs {nbytes:,}"):
            run(context)
    assert context.stream is None


@pytest.mark.parametrize(
    ("name", "shape", "options", "needs"),
    [
        ("gemm_fp8", (16, 14336, 4096), {}, "w"),
        ("lora", (64, 4096, 4096, 16), {}, "wab"),
        ("lora", (4096, 4096, 4096, 16), {}, "wab"),
    ],
)
def test_only_packed_weights_are_read_before_the_previous_kernel_ends(name, shape, options, needs):
    given = (operation := load_operation(name), operation.case(*shape, **options), H100, None)
    plain = choice_for(*given, chained=True)
    assert plain.chained and not any(
        step.arguments[1].early_weights for step in plain.program.steps
    )
    assert not any(step.arguments[0].copies for step in plain.program.steps)
    promised = choice_for(*given, chained=True, packed=needs)
    assert promised.chained and all(s.arguments[1].early_weights for s in promised.program.steps)


@pytest.mark.parametrize(
    ("name", "shape", "options", "weights"),
    [
        ("mlp_fp8", (16, 4096, 14336), {}, ["w_gate_up", "w_down"]),
        ("quantise_fp8", (16, 4096), {"scaling": "block", "has_norm": True}, []),
    ],
)
@pytest.mark.parametrize("gain", [[], ["gain"]])
def test_only_a_packed_gain_is_read_before_the_previous_kernel_ends(
    name, shape, options, weights, gain
):
    given = (operation := load_operation(name), operation.case(*shape, **options), H100, None)
    chosen = choice_for(*given, chained=True, packed=weights + gain)
    assert chosen.chained and chosen.program.steps[0].arguments[0].early_gain == bool(gain)


def test_a_skinny_chained_gemm_after_a_quantiser_has_a_tuning_of_its_own(tmp_path):
    entries = [
        {"operation": "gemm_fp8", "shape": {"M": m, "N": 32, "K": 256}, "options": {}}
        | {"ranking": [{"variant": "tma_wgmma", "mode": "serial", "time_us": 1, "params": {}}]}
        for m in (3, 65)
    ]
    context = calls.open_context("cpu", table=table(tmp_path, entries=entries))
    w, one = integers((32, 256), "e4m3"), np.ones(1, np.float32)

    def chosen(m, **keywords):
        x, y = integers((m, 256), "e4m3"), integers((m, 32), "bf16")
        arguments = (context, x, calls.Packed(w), one, one, y)
        choice = calls.prepare(calls.gemm_fp8, *arguments, **keywords)
        calls.gemm_fp8(*arguments, **keywords)
        assert (y == (x.astype(float) @ w.astype(float).T).astype(y.dtype)).all()
        return choice.source, choice.params["weights"]

    assert chosen(3, chained=True, follows_quantiser=True) == ("heuristic", "packed")
    assert chosen(3, chained=True)[0] == chosen(3, follows_quantiser=True)[0] == "table"
    assert chosen(65, chained=True, follows_quantiser=True)[0] == "table"


def test_a_kernel_that_cannot_wait_for_its_weights_is_not_chained():
    lora = load_operation("lora")
    given = (lora, lora.case(8, 64, 64, 8, dtype="fp32"), CPU, None)

    def without_libraries(program):
        require(isinstance(program.steps[0], Launch), "needs a GPU")

    assert not choice_for(*given, True, require_support=without_libraries).chained
    assert choice_for(*given, True, "wab", require_support=without_libraries).chained


@pytest.mark.parametrize("shape", [(16, 5120, 13653), (16, 13653, 5120), (3, 37, 53)])
def test_any_width_runs_on_the_tuned_kernel(shape):
    fp8 = load_operation("gemm_fp8")
    for packed in ((), ("w",)):
        chosen = choice_for(fp8, fp8.case(*shape), H100, None, packed=packed)
        copied = {buffer.name for buffer in chosen.program.buffers}
        assert chosen.variant.name == "tma_wgmma"
        assert ("w_padded" in copied) == (shape[2] % 16 > 0 and not packed)


def test_a_teaching_variant_warns_once(on_cpu):
    with pytest.warns(calls.SlowCallWarning, match="naive: .*tma_wgmma needs fp16 or bf16") as said:
        for m in (2, 3):
            calls.gemm(on_cpu, *(integers(shape, "fp32") for shape in ((m, 4), (5, 4), (m, 5))))
    assert len(said) == 1


@pytest.mark.parametrize("packed", [(), ("w_gate_up",), ("w_gate_up", "w_down")])
def test_a_sequence_holds_back_a_gemm_whose_weights_may_still_be_changing(packed):
    mlp = load_operation("mlp_fp8")
    chosen = choice_for(mlp, mlp.case(16, 4096, 14336), H100, None, True, packed)
    norm, up, quantiser, down = chosen.program.steps
    assert chosen.chained and norm.arguments[0].guards_next == (len(packed) < 2)
    assert up.arguments[1].early_weights and down.arguments[1].early_weights
    assert not quantiser.arguments[0].guards_next


def test_a_gemm_that_starts_early_and_waits_has_its_multiprocessor_to_itself():
    w4 = load_operation("gemm_w4")
    sites = (Site(packed=("w", "scales"), changing=changing) for changing in ((), ("w",)))
    cases = (replace(w4.case(1, 14336, 4096), site=site) for site in sites)
    loading, waiting = (choose(w4, case, H100, None).program.steps[0] for case in cases)
    assert 2 * loading.shared_bytes < H100.shared_bytes_per_block < 2 * waiting.shared_bytes


def test_every_opt_in_reaches_the_heuristic():
    fp8 = load_operation("gemm_fp8")

    def program(*shape, scaling="row", **opt_ins):
        return choice_for(fp8, fp8.case(*shape, scaling=scaling), H100, None, **opt_ins).program

    large, deep = (777, 3072, 9216), (8, 256, 65536)
    assert program(*large).accuracy == "standard" and not program(*deep).atomic
    assert program(*large, fast_accumulation=True).accuracy == "fast"
    assert program(*large, fast_accumulation=True, scaling="block").accuracy == "standard"
    assert program(*deep, atomic=True).atomic and not program(*large, atomic=True).atomic
    assert program(*large, fast_accumulation=True, packed=["w"]).prepared_from == {"w"}


def test_a_table_of_an_earlier_release_is_read_with_todays_parameters(tmp_path):
    old = {"tile_m": 128, "tile_n": 128, "early_weights": True, "follows": "gemm"}
    (entry,) = read_dispatch_table(table(tmp_path, {"params": old}, {"params": {}})).entries
    named, open_ = (ranked.params for ranked in entry.ranking)
    assert named == {"tile_m": 128, "tile_n": 128, "consumers": "cooperative"} and open_ == {}

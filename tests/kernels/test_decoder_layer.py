"""decoder_layer: its sequences, and what its check can see."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.measure.timing.breakdown import described
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import renamed, with_builds
from ridgepoint_kernels.common.pytorch import torch_step
from support import peers
from support.lab import experiment
from support.mutants import mutant

LAYER = load_operation("decoder_layer")
SMALL = (3, 70, 144, 272, 4, 2, 64)
OPTIONS = {
    "fp8": {},
    "w4": {"format": "w4"},
    "fp8 with all": {"has_bias": True, "head_norm": True, "cache_dtype": "e4m3", "dtype": "fp16"}
    | {"scaling": "row", "mlp_scaling": "interleaved", "queries": 2, "page": 16},
    "w4 with all": {"format": "w4", "has_bias": True, "zero_points": True, "group": 32}
    | {"fp16_scales": True, "layout": "hnd", "window": 9, "lengths": "ragged"},
}
each_option_set = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


@pytest.mark.slow
@each_option_set
def test_the_references_agree(lab, options):
    case = LAYER.case(5, 19, 32, 48, 2, 1, 64, **options)
    for trial in LAYER.trials(case):
        lab.assert_references_agree(LAYER, case, range(5 * case.options["queries"]), trial)


@pytest.mark.slow
@each_option_set
def test_every_variant_is_right_at_the_edge_shapes(lab, options):
    chain = f"{options.get('format', 'fp8')}_chain"
    assert lab.assert_right_at_the_edges(LAYER, options=options) >= {"naive", chain}


def test_useful_bytes_count_each_weight_and_each_token_once():
    weights, tokens = 64 * (256 + 128 + 3 * 32), 2 * 3 * 100 * 64 * 2
    others = 2 * 3 * 64 * 2 + 2 * 64 * 2 + 6 * 4 + 3 * 64 * 4 + 3 * 4 * (2 + 1)
    assert LAYER.useful_bytes(LAYER.case(3, 100, 64, 32, 2, 1, 64)) == weights + tokens + others


def test_the_reference_is_llama_s_layer():
    from support.models import tiny, torch

    model, case = (
        tiny(dtype=torch.float64, head_dim=16, num_key_value_heads=1).model,
        LAYER.case(1, 3, 32, 64, 2, 1, 16, queries=3, page=16, epsilon=1e-6),
    )
    state = {name.split(".")[-2]: w.numpy() for name, w in model.layers[0].state_dict().items()}
    inputs = {f"w_{name}": state[f"{name}_proj"] for name in (*"qkvo", "down")}
    inputs["w_gate_up"] = np.stack([state["gate_proj"], state["up_proj"]], 1).reshape(128, 32)
    inputs |= {f"{name}_scale": np.ones(1) for name in inputs}
    x, positions = torch.randn(1, 3, 32).double(), torch.arange(16)[None]
    turns = model.rotary_emb(x, positions)
    inputs |= {"x": x[0].numpy(), "rope": torch.cat([each[0, :, :8] for each in turns], 1).numpy()}
    inputs |= {
        "attention_gain": state["input_layernorm"],
        "mlp_gain": state["post_attention_layernorm"],
    }
    inputs |= dict.fromkeys(("k_cache", "v_cache"), np.zeros((3, 16, 1, 16)))
    inputs |= {"page_table": np.array([[2]]), "seq_lens": np.array([3])}
    wanted = model.layers[0](x, position_embeddings=[each[:, :3] for each in turns])
    np.testing.assert_allclose(LAYER.reference(case, inputs)["y"][0], wanted[0].detach(), atol=1e-4)


POSITION = "static_cast<int64_t>(position) *"
BUGS = {  # An edit of attention.cu, or the part that gets zeros for its residual.
    "none": None,
    "a wrong position": (POSITION, "max(0, position - 1) *"),
    "a wrong position of q alone": ("position, q_gain)", "max(0, position - 1), q_gain)"),
    "a lost write of the values": ("tile.first_row == 0)", "tile.first_row == 0 && cache == p.k)"),
    "a write to another slot": ("offset_of(token.slot,", "offset_of({token.slot.page, 0},"),
    "no residual of attention": "output",
    "no residual of the MLP": "down",
}


@pytest.mark.slow
@pytest.mark.parametrize("format", ["fp8", "w4"])
@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught(cpu, format, bug):
    planned = experiment(SMALL, LAYER, variants=[f"{format}_chain"], options={"format": format})
    (check,) = cpu.plan(planned).experiments[0].checks
    candidate, (case,) = next(each for each in check.candidates if each.parts), check.cases
    builds = {part: cpu.compiled(name) for part, name in candidate.parts.items()}
    program = LAYER.dispatchable[candidate.variant].program(case, candidate.params, cpu.card)
    if isinstance(bug, tuple):
        defines = {"DTYPE": "bf16", "RIDGEPOINT_CACHE_DTYPE": "same"}
        builds["attention"] = cpu.build_text(
            mutant("decoder_layer/attention.cu", bug), defines=defines
        )
    elif bug:
        zeros = Buffer("zeros", (SMALL[0], SMALL[2]), "bf16", Role.STATE)
        without = renamed(program, {"attended" if bug == "down" else "x": "zeros"})
        steps = (
            b if a.build == bug else a for a, b in zip(program.steps, without.steps, strict=True)
        )
        program = replace(program, steps=tuple(steps), buffers=(*program.buffers, zeros))
    program = with_builds(program, builds)
    with closing(cpu.bench(LAYER.buffers(case))) as bench:
        judge = Judge(bench, LAYER, case, None, 0)
        bench.reset(program, candidate.build)
        bench.call(program, candidate.build)()
        reason = judge.verdict(candidate, program).reason
    assert ("out of bound" in reason) == bool(bug), reason


def as_cudnn(case, y):
    def attend(q, k_cache, v_cache, table, lengths, result):
        import torch

        for row, length in enumerate(lengths):
            k, v = (
                c[table[row]].flatten(0, 1)[:length].transpose(0, 1) for c in (k_cache, v_cache)
            )
            heads = q[row].view(1, -1, 1, k.shape[-1])
            attention = torch.nn.functional.scaled_dot_product_attention
            result[row] = attention(heads, k[None], v[None], enable_gqa=True).flatten()

    return torch_step("", attend, "q", "k_cache", "v_cache", "page_table", "seq_lens", y)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "head_norm"), [("cublaslt", False), ("deepgemm", True)])
def test_the_peers_glue_is_right(cpu, monkeypatch, triton_on, name, head_norm):
    triton_on("cpu")
    monkeypatch.setattr("ridgepoint_kernels.decoder_layer.peers.deepgemm_step", peers.as_deepgemm)
    monkeypatch.setattr("ridgepoint_kernels.decoder_layer.peers.cudnn_step", as_cudnn)
    case = LAYER.case(2, 70, 128, 256, 2, 1, 64, head_norm=head_norm)
    peer = next(variant for variant in LAYER.variants if variant.name == name)
    program = peer.program(case, peer.defaults, cpu.card)
    peers.assert_right(cpu, LAYER, case, program, cpu.build(peer.source))


def test_a_breakdown_gives_each_launch_its_own_weights(cpu):
    case = LAYER.case(*SMALL)
    chain = next(each for each in LAYER.variants if each.name == "fp8_chain")
    params = {name: each.default for name, each in chain.parameters.items()}
    steps = dict(described(chain.program(case, params, cpu.card), LAYER.work(case)))
    assert sum(steps.values()) == pytest.approx(LAYER.useful_bytes(case), rel=0.01)
    assert steps["qkv"] == pytest.approx(8 * 64 * 144, rel=0.01)
    assert steps["attention"] == pytest.approx(2 * 3 * 70 * 2 * 64 * 2, rel=0.01)

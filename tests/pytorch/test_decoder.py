"""rp.Decoder against transformers' own forward of the same converted model."""

import re
import runpy

import pytest

from ridgepoint.calls import SlowCallWarning
from ridgepoint.files import project_root
from support.models import distance, real_model, tiny, torch, transformers

import ridgepoint.torch as rp  # isort: skip

SIZES = {"hidden_size": 128, "intermediate_size": 144, "head_dim": 64, "num_key_value_heads": 1}
CLOSE = {"fp8": 0.16, "w4": 0.03}  # In FP8, any change of a scale rounds all activations anew.
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 16,
}


def converted(to, device="cpu", family="llama", options=None, **more):
    return rp.convert(tiny(family, **SIZES | more).to(device), to, skip="lm_head", **options or {})


def random_ids(*lengths, size=64):
    return [torch.randint(size, (length,)).tolist() for length in lengths]


def worst_distance(model, decoder, lengths, steps):
    """Of any sequence's logits at any step."""
    texts = random_ids(*(length + steps for length in lengths), size=model.config.vocab_size)
    found = [decoder.prefill([text[:-steps] for text in texts])]
    found += [decoder.step([text[at] for text in texts]) for at in range(-steps, 0)]
    with torch.no_grad():
        wanted = [
            model(torch.tensor([t], device=model.device), logits_to_keep=steps + 1).logits[0]
            for t in texts
        ]
    pairs = zip(torch.stack(found, 1).flatten(0, 1), torch.cat(wanted), strict=True)
    return max(distance(a.float(), b.float()) for a, b in pairs)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::ridgepoint.calls.SlowCallWarning")
@pytest.mark.parametrize(
    ("to", "family", "more"),
    [
        ("fp8", "llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
        ("w4", "llama", {"rope_parameters": YARN, "dtype": torch.float32}),
        ("w4", "mistral", {"sliding_window": 7}),
        ("fp8", "qwen2", {}),
        ("w4", "qwen3", {"num_hidden_layers": 2}),
    ],
)
def test_each_family_gives_its_own_logits_across_a_page_border(device, to, family, more):
    model = converted(to, device, family, **more)
    decoder = rp.Decoder(model, sequences=3, tokens=80)
    assert worst_distance(model, decoder, (62, 1), 4) < CLOSE[to]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["fp8", "w4"])
def test_a_real_model_gives_its_own_logits_across_a_page_border(device, to):
    model = rp.convert(real_model().to(device), to, skip="lm_head")
    assert worst_distance(model, rp.Decoder(model, sequences=2), (63, 2), 3) < CLOSE[to]


@pytest.mark.slow
def test_a_callers_autocast_changes_nothing(device):
    decoder, prompts = rp.Decoder(converted("fp8", device)), random_ids(3)
    with torch.autocast(device, torch.float16):
        within = decoder.prefill(prompts), decoder.step([5])
    assert all(map(torch.equal, within, (decoder.prefill(prompts), decoder.step([5]))))


@pytest.mark.slow
def test_a_layer_that_cannot_be_fused_runs_all_the_same(device):
    model = converted("w4", device, attention_bias=True)
    with pytest.warns(SlowCallWarning, match="layer 0 has a bias in its output projection"):
        decoder = rp.Decoder(model, sequences=2, tokens=80, cache_dtype="e4m3")
    assert worst_distance(model, decoder, (3, 63), 2) < 0.1


@pytest.mark.slow
def test_a_cache_of_e4m3_takes_large_keys_and_values(device, monkeypatch):
    monkeypatch.setattr("ridgepoint.torch.decoder.steps.PREFILL_TOKENS", 8)
    model = tiny(**SIZES).to(device)
    attention = model.model.layers[0].self_attn
    for large, small in (
        (attention.k_proj, attention.q_proj),
        (attention.v_proj, attention.o_proj),
    ):
        large.weight.data *= 1024
        small.weight.data /= 1024
    decoder = rp.Decoder(
        rp.convert(model, "w4", skip="lm_head"), sequences=3, cache_dtype=torch.float8_e4m3fn
    )
    assert worst_distance(model, decoder, (5, 2, 9), 2) < 0.1


@pytest.mark.slow
def test_generate_follows_the_logits_and_stops(device):
    decoder, prompts = rp.Decoder(converted("w4", device), sequences=2), random_ids(3, 5)
    steps = [decoder.prefill(prompts).argmax(-1)]
    for _ in range(3):
        steps.append(decoder.step(steps[-1]).argmax(-1))
    wanted = torch.stack(steps, 1).tolist()
    assert decoder.generate(prompts, 4) == wanted == decoder.generate(prompts, 4, 5, top_k=1)
    stops = [row[1] for row in wanted]
    ends = [1 + min(row.index(stop) for stop in stops if stop in row) for row in wanted]
    assert decoder.generate(prompts, 2000, stop=stops) == [
        row[:end] for row, end in zip(wanted, ends, strict=True)
    ]
    drawn = [decoder.generate(prompts, 4, 2, top_p=0.9, seed=seed) for seed in (1, 2, 1)]
    assert drawn[0] == drawn[2] != drawn[1]
    assert decoder.generate(prompts, 0) == [[], []]


def test_sampling_has_the_asked_shares(device):
    from ridgepoint.torch.decoder.sampling import Sampling

    logits = torch.tensor([0.1, 0.4, 0.2, 0.3], device=device).log().expand(20_000, 4)
    wanted = {
        (1, None, None): [1, 4, 2, 3],
        (0.5, 3, None): [0, 16, 4, 9],
        (1, None, 0.6): [0, 4, 0, 3],
    }
    for options, weights in wanted.items():
        generator, out = torch.Generator(device).manual_seed(0), logits.new_empty(20_000).long()
        shares = Sampling(*options)(logits, generator, out).bincount() / 20_000
        assert shares.tolist() == pytest.approx([w / sum(weights) for w in weights], abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("columns", [1, 1025, 50_257])
def test_the_argmax_kernel_takes_the_first_largest_and_no_nan(device, dtype, columns):
    from ridgepoint.torch.contexts import context_of
    from ridgepoint.torch.decoder.head import ARGMAX

    values = torch.randn(6, columns, device=device).to(dtype)
    values[1], values[2, -1], values[3] = values[1].round().clamp(max=2), 9, -torch.inf
    values[4, ::3], values[5] = torch.nan, torch.nan
    arrays = {"values": values, "places": torch.full([6], -1, device=device)}
    context_of(values).calls.call(ARGMAX, arrays, {"chained": True})
    assert torch.equal(arrays["places"], values.masked_fill(values.isnan(), -torch.inf).argmax(-1))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "words"), [(torch.bfloat16, 200), (torch.float16, 201)])
def test_the_head_on_our_kernels_gives_the_model_s_logits(device, dtype, words):
    from ridgepoint.torch.decoder.head import on_our_kernels

    model = tiny(**SIZES, dtype=dtype, vocab_size=words, rms_norm_eps=0.5).to(device)
    x = torch.randn(3, 128, device=device, dtype=dtype)
    with torch.no_grad():
        wanted = model.lm_head(model.model.norm(x))
        assert distance(on_our_kernels(model.model.norm, model.lm_head, x), wanted) < 0.01


@pytest.mark.slow
def test_a_mistake_is_named_and_leaves_the_sequences_as_they_were(device):
    decoder = rp.Decoder(converted("w4", device), sequences=2, tokens=6)
    with pytest.raises(ValueError, match="Call prefill first"):
        decoder.step([1])
    decoder.prefill([[1, 2], [3, 4]])
    wanted = decoder.step([5, 6])
    with pytest.raises(ValueError, match="cache is full: this needs 8 tokens"):
        decoder.step([5, 6])
    decoder.prefill([[1, 2], [3, 4]])
    for said, call, *arguments in (
        ("token id 64", decoder.step, [1, 64]),
        ("token id -1", decoder.prefill, [[-1]]),
        ("there are 1, for 2", decoder.step, [1]),
        ("room for 2 sequences", decoder.prefill, [[1]] * 3),
        ("none of them empty", decoder.prefill, [[1], []]),
        ("list of token ids", decoder.prefill, [1, 2]),
        ("cache is full", decoder.generate, [[1]], 7),
        ("temperature", decoder.generate, [[1]], 1, -1),
    ):
        with pytest.raises((ValueError, TypeError), match=said):
            call(*arguments)
    assert torch.equal(decoder.step([5, 6]), wanted)


@pytest.mark.slow
def test_it_sees_the_model_s_new_weights(device):
    model, other = converted("w4", device), converted("w4", device)
    decoder = rp.Decoder(model)
    other.model.layers[0].mlp.down_proj.scales.mul_(-1)
    assert worst_distance(model, decoder, [3], 2) < 0.03
    for assign in (False, True):
        model.load_state_dict({n: t.clone() for n, t in other.state_dict().items()}, assign=assign)
        assert worst_distance(other, decoder, [3], 2) < 0.03
        other.model.layers[0].self_attn.v_proj.scales.mul_(-1)


def test_a_model_that_it_cannot_run_is_refused_by_name():
    hooked, short = (
        converted("w4"),
        converted("w4", rope_parameters={"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}),
    )
    hooked.model.layers[0].register_forward_hook(lambda *_: None)
    for said, model in (
        ("is a GemmaForCausalLM", tiny("gemma")),
        ("Use convert or load first", tiny()),
        ("heads of 16", rp.convert(tiny(), "w4")),
        ("model.layers.0 has a hook", hooked),
    ):
        with pytest.raises(ValueError, match=said):
            rp.Decoder(model)
    with pytest.raises(ValueError, match="RoPE scaling changes beyond 64"):
        rp.Decoder(short).generate([[1]], 65)


@pytest.mark.gpu
@pytest.mark.parametrize("to", ["fp8", "w4"])
def test_256_steps_agree_whichever_others_share_the_batch(to):
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 2816,
        "num_hidden_layers": 2,
        "head_dim": 128,
    }
    model = converted(
        to, "cuda", num_attention_heads=8, num_key_value_heads=2, vocab_size=1000, **sizes
    )
    decoder = rp.Decoder(model, sequences=70, tokens=30_000)
    for lengths in ([100], [1, 700, 63, 64, 65], range(1, 71)):
        assert worst_distance(model, decoder, lengths, 256) < 2 * CLOSE[to]


@pytest.mark.slow
def test_the_example_prints_an_answer_and_its_speed(device, tmp_path, capsys):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(64)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    tiny("llama", **SIZES, eos_token_id=None).save_pretrained(tmp_path)
    main = runpy.run_path(project_root() / "examples/decode.py")["main"]
    main(str(tmp_path), "w5 w6", "w4", 3, device)
    assert re.fullmatch(r"w\d+ w\d+ w\d+\n\n3 tokens at .*\n", capsys.readouterr().out)
